mod channels;
mod detection;
mod files;
mod routes;
mod support;
