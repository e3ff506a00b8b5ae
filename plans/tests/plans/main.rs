mod checking;
mod corpus;
mod files;
mod lowering;
mod samples;
mod support;
