mod files;
mod routes;
mod support;
