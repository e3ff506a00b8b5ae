use anyccl_net::launcher::{Placement, local_address};
use anyccl_net::{Result, UniqueId};

use crate::support::loopback;

const TORCHRUN: &str = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500";
const OPEN_MPI: &str = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 \
                        OMPI_COMM_WORLD_LOCAL_SIZE=4 PMIX_NAMESPACE=prterun-node-a-77@1";
const PMI: &str = "PMI_RANK=5 PMI_SIZE=8 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=4 PMI_JOBID=3";
const SLURM: &str = "SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=1 SLURM_JOB_ID=41 SLURM_STEP_ID=0 \
                     SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=gpu[03-05,9],x1";

/// Of two settings the later counts.
fn place(launcher: &str, more: &str) -> Result<Placement> {
    let settings = || launcher.split_whitespace().chain(more.split_whitespace());
    Placement::from_variables(&|name| {
        Some(settings().filter_map(|one| one.strip_prefix(name)?.strip_prefix('=')).next_back()?.into())
    })
}

#[test]
fn each_launcher_tells_where_rank_0_is() {
    for (launcher, more, start) in [
        ("ANYCCL_RANK=5 ANYCCL_RANKS=8 ANYCCL_LOCAL_RANK=1 NCCL_COMM_ID=a:7", "RANK=0 WORLD_SIZE=1", "a:7"),
        (TORCHRUN, "", "head:"),
        (TORCHRUN, "MASTER_ADDR=fd00::1", "[fd00::1]:"),
        (TORCHRUN, "LOCAL_WORLD_SIZE=8", "127.0.0.1:"),
        (TORCHRUN, "SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2", "head:"),
        (OPEN_MPI, "", "node-a:"),
        (OPEN_MPI, "PMIX_NAMESPACE=9 OMPI_MCA_orte_hnp_uri=8.0;tcp://127.0.0.1,10.0.0.4,10.1.0.4:555", "10.0.0.4:"),
        (OPEN_MPI, "OMPI_COMM_WORLD_LOCAL_SIZE=8", "127.0.0.1:"),
        (OPEN_MPI, "SLURM_JOB_NODELIST=n[7-8] SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2", "n7:"),
        (OPEN_MPI, "MASTER_ADDR=head", "head:"),
        (PMI, "MPI_LOCALNRANKS=8", "127.0.0.1:"),
        (PMI, "NCCL_COMM_ID=[::1]:9", "[::1]:9/"),
        (SLURM, "PMI_RANK=5 PMI_SIZE=8 RANK=3", "gpu03:"),
        (SLURM, "SLURM_STEP_NODELIST=x1,gpu[1-2]", "x1:"),
        (SLURM, "SLURM_STEP_NODELIST=r[2-3]n[007,009]-ib", "r2n007-ib:"),
        (SLURM, "SLURM_STEP_NUM_NODES=1", "127.0.0.1:"),
    ] {
        let Placement { rank, ranks, local_rank, address } = place(launcher, more).unwrap();
        assert_eq!((rank, ranks, local_rank), (5, 8, 1), "{launcher} {more}");
        assert!(address.starts_with(start) && !address.contains(":29500"), "{address} from {launcher} {more}");
        UniqueId::at(&address, &loopback()).unwrap();
    }
}

#[test]
fn ranks_of_one_job_agree_and_jobs_differ() {
    for (launcher, other_rank, other_job) in [
        (TORCHRUN, "RANK=0", "MASTER_PORT=29501"),
        (OPEN_MPI, "OMPI_COMM_WORLD_RANK=2", "PMIX_NAMESPACE=prterun-node-a-78@1"),
        (SLURM, "SLURM_PROCID=0", "SLURM_JOB_ID=42"),
        (SLURM, "SLURM_LOCALID=0", "SLURM_STEP_ID=1"),
    ] {
        for fixed in ["", "NCCL_COMM_ID=head:7"] {
            let address = |more| place(launcher, &format!("{fixed} {more}")).unwrap().address;
            assert_eq!(address(""), address(other_rank));
            assert_ne!(address(""), address(other_job));
        }
    }
    assert_ne!(local_address().unwrap(), local_address().unwrap());
}

#[test]
fn an_error_names_the_setting() {
    for (launcher, more, named) in [
        ("", "", "ANYCCL_RANK"),
        ("SLURM_PROCID=0 SLURM_NTASKS=8", "", "srun"),
        ("ANYCCL_RANK=0", "", "ANYCCL_RANKS"),
        ("ANYCCL_RANK=0 ANYCCL_RANKS=2", "", "NCCL_COMM_ID"),
        (PMI, "", "NCCL_COMM_ID"),
        (OPEN_MPI, "OMPI_COMM_WORLD_RANK=0", "NCCL_COMM_ID"),
        (SLURM, "SLURM_STEP_NODELIST=gpu[03", "NCCL_COMM_ID"),
        (TORCHRUN, "NCCL_COMM_ID=head", "NCCL_COMM_ID"),
        (TORCHRUN, "RANK=8", "WORLD_SIZE"),
        (TORCHRUN, "LOCAL_RANK=-1", "LOCAL_RANK"),
    ] {
        let error = place(launcher, more).unwrap_err().to_string();
        assert!(error.contains(named), "{error}");
    }
}
