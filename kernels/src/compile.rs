//! What the vendors' build scripts have in common: finding compilers, running them, and embedding the results.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::{env, fs, io, panic, thread};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const SOURCE: &str = "kernels.cc";
const PROBE: &str = "probe.cc";

/// The body of a build script: calls `compile` for each architecture, in parallel, and embeds the files that it names
/// as `EMBEDDED: &[(&str, &[u8])]` in `$OUT_DIR/embedded.rs`.
pub fn build_script(architectures: &[&str], compile: impl Fn(&Folder, &str) -> Result<Vec<String>> + Sync) {
    let build = || -> Result<()> {
        let folder = Folder::prepare()?;
        let files = thread::scope(|scope| {
            let jobs: Vec<_> = architectures.iter().map(|name| scope.spawn(|| compile(&folder, name))).collect();
            let finish = |job: thread::ScopedJoinHandle<_>| job.join().unwrap_or_else(|why| panic::resume_unwind(why));
            jobs.into_iter().map(finish).collect::<Result<Vec<_>>>()
        })?;
        folder.embed(&files.concat())
    };
    if let Err(error) = build() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
    }
}

/// Whether the crate being built has this feature.
pub fn feature(name: &str) -> bool {
    env::var("CARGO_CFG_FEATURE").is_ok_and(|features| features.split(',').any(|feature| feature == name))
}

/// Those of `all` that features name, or all of them if none is named.
pub fn selected<'a>(all: &[&'a str]) -> Vec<&'a str> {
    let named: Vec<_> = all.iter().copied().filter(|name| feature(name)).collect();
    if named.is_empty() { all.to_vec() } else { named }
}

/// A path from an environment variable whose change calls for a rebuild.
pub fn setting(name: &str) -> Option<PathBuf> {
    println!("cargo::rerun-if-env-changed={name}");
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The programs on `PATH` with one of these names, in the order of the names.
pub fn on_path(names: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let find = |name: &Path| env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    names.into_iter().filter_map(|name| find(name.as_ref())).collect()
}

/// The clangs on `PATH`: the version that the machine-code checks cover, then the default, then others, newest first.
pub fn clangs() -> Vec<PathBuf> {
    let others = (19..40).rev().filter(|&version| version != 22).map(|version| format!("clang++-{version}"));
    on_path(["clang++-22".into(), "clang++".into()].into_iter().chain(others))
}

fn bare(program: &Path) -> cc::Build {
    let mut build = cc::Build::new();
    build.compiler(program).cpp(true).no_default_flags(true).inherit_rustflags(false).warnings(false);
    build.cargo_metadata(false).cargo_warnings(false);
    build
}

/// A compiler with the settings that every vendor shares.
pub fn compiler(program: &Path) -> cc::Build {
    let mut build = bare(program);
    build.flags(["-std=c++17", "-O3"]);
    if feature("indirect-call") {
        build.define("ANYCCL_INDIRECT_CALL", None);
    }
    build
}

/// [`compiler`] with clang's spelling of the rest.
pub fn clang(program: &Path) -> cc::Build {
    let mut build = compiler(program);
    build.flags(["-Wall", "-Werror", "-ffreestanding", "-fno-exceptions", "-fno-rtti", "-nostdinc"]);
    build.flags(["-ffp-contract=off", "-fconvergent-functions"]);
    // A lambda that is left out of line keeps its captures on the stack.
    build.flags(["-mllvm", "-inline-threshold=1000000"]);
    build
}

/// The command without the `CXXFLAGS` that cc appends, which are meant for the host.
fn device_command(compiler: &cc::Build) -> Result<Command> {
    let tool = compiler.try_get_compiler()?;
    let host = bare(tool.path()).try_get_compiler()?;
    let mut command = Command::new(tool.path());
    command.args(tool.args().strip_suffix(host.args()).unwrap_or(tool.args()));
    Ok(command)
}

/// `$OUT_DIR`, with the device source and the crate's `vendor.h` in it.
pub struct Folder {
    path: PathBuf,
    /// Has seen every source file.
    sources: DefaultHasher,
}

impl Folder {
    fn prepare() -> Result<Self> {
        println!("cargo::rerun-if-changed=vendor.h");
        let path = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
        // What an earlier run left must not pass for a result of this one.
        fs::remove_dir_all(&path)?;
        crate::write_sources(&path)?;
        fs::copy("vendor.h", path.join("vendor.h"))?;
        fs::write(path.join(PROBE), "#include \"vendor.h\"\n")?;

        let mut files = fs::read_dir(&path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.sort();
        let mut sources = DefaultHasher::new();
        for file in files {
            fs::read(file)?.hash(&mut sources);
        }
        Ok(Self { path, sources })
    }

    /// Compiles the device source to `output` with the first of `compilers` that can compile `vendor.h`.
    pub fn compile(&self, compilers: impl IntoIterator<Item = cc::Build>, output: &str, advice: &str) -> Result<()> {
        let mut refusals = String::new();
        for compiler in compilers {
            match self.run(device_command(&compiler)?, PROBE, &format!("{output}.probe")) {
                Ok(()) => return self.run(device_command(&compiler)?, SOURCE, output),
                Err(refusal) => refusals += &format!("\n{refusal}"),
            }
        }
        Err(format!("no compiler can build {output}: {advice}{refusals}").into())
    }

    /// Runs `command INPUT -o OUTPUT` here, unless `ANYCCL_KERNEL_CACHE` names a folder that holds the result. Cargo
    /// runs a build script anew for each profile and for clippy, though the device code is the same.
    pub fn run(&self, mut command: Command, input: &str, output: &str) -> Result<()> {
        command.args([input, "-o", output]).current_dir(&self.path);
        let Some(cache) = env::var_os("ANYCCL_KERNEL_CACHE").map(PathBuf::from) else {
            return execute(&mut command).map(drop);
        };
        let mut key = self.sources.clone();
        fs::read(self.path.join(input))?.hash(&mut key);
        execute(Command::new(command.get_program()).arg("--version"))?.hash(&mut key);
        command.get_args().for_each(|argument| argument.hash(&mut key));
        let (cached, output) = (cache.join(format!("{:016x}-{output}", key.finish())), self.path.join(output));
        if fs::copy(&cached, &output).is_err() {
            execute(&mut command)?;
            // Renamed into place, so that a concurrent build never reads half a file.
            let partial = cached.with_added_extension(process::id().to_string());
            fs::create_dir_all(&cache)?;
            fs::copy(&output, &partial)?;
            fs::rename(partial, cached)?;
        }
        Ok(())
    }

    fn embed(&self, files: &[String]) -> Result<()> {
        // Drivers read ELF headers in place and PTX as a C string, hence the alignment and the final zero.
        let mut code = "#[repr(C, align(16))]\nstruct Aligned<T: ?Sized>(T);\n".to_string();
        code += "static EMBEDDED: &[(&str, &[u8])] = &[\n";
        for file in files {
            let mut bytes = fs::read(self.path.join(file))?;
            if file.ends_with(".ptx") {
                bytes = without_comments_and_padding(&String::from_utf8(bytes)?).into_bytes();
            }
            bytes.push(0);
            let copy = format!("{file}.embedded");
            fs::write(self.path.join(&copy), bytes)?;
            code += &format!("    ({file:?}, &Aligned(*include_bytes!({copy:?})).0),\n");
        }
        Ok(fs::write(self.path.join("embedded.rs"), code + "];\n")?)
    }
}

/// They are a third of what a compiler writes.
fn without_comments_and_padding(ptx: &str) -> String {
    let lines = ptx.lines().map(|line| line.split_once("//").map_or(line, |(code, _)| code).trim());
    let compact = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ").replace(", ", ",") + "\n";
    lines.filter(|line| !line.is_empty()).map(compact).collect()
}

fn execute(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("{program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr).trim_end()).into());
    }
    Ok(output.stdout)
}
