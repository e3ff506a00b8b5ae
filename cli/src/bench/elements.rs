//! The flags that choose types and operations.

use anyccl::DataType;
use clap::builder::PossibleValue;

use crate::names::{Selection, nccl_name, one_or_all};
use crate::reference::Operator;

#[derive(clap::Args)]
pub struct Elements {
    /// The type of the elements; f32, bf16, i64 and the like work too
    #[arg(short = 'd', long, default_value = "float")]
    #[arg(value_parser = one_or_all(DataType::ALL, |it| PossibleValue::new(nccl_name(it)).alias(it.to_string())))]
    datatype: Selection<DataType>,
    /// The reduction. mulsum multiplies each rank's input by a factor first, which devmulsum reads from memory
    #[arg(short = 'o', long, default_value = "sum")]
    #[arg(value_parser = one_or_all(Operator::ALL, |op| PossibleValue::new(op.to_string())))]
    op: Selection<Operator>,
}

impl Elements {
    pub fn data_types(&self) -> &[DataType] {
        &self.datatype.0
    }

    pub fn operators(&self, reduces: bool) -> &[Operator] {
        if reduces { &self.op.0 } else { &[Operator::Sum] }
    }
}
