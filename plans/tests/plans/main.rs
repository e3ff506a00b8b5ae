mod checking;
mod compose;
mod corpus;
mod files;
mod lowering;
mod samples;
mod stored;
mod support;
