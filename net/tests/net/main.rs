//! Tests listen on loopback, or in network namespaces of their own.

mod addresses;
mod departures;
mod hosts;
mod launchers;
mod mesh;
mod observers;
mod processes;
mod sockets;
mod strangers;
mod support;
