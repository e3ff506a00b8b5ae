//! Which pipe the settings lead to.

use anyccl_transport::{Card, Error, Options, Route, Transport};

fn options(network: &str) -> Options {
    Options { network: Some(network.into()), adapters: Some("=lo".parse().unwrap()), ..Options::default() }
}

fn card(network: &str, shared_memory_disabled: bool) -> Card {
    Transport::new(&Options { shared_memory_disabled, ..options(network) }, true).unwrap().card()
}

fn refusal(options: Options) -> String {
    let Err(Error::Unavailable(reason)) = Transport::new(&options, true) else { panic!("{options:?} was accepted") };
    reason
}

#[test]
fn both_ends_pick_the_same_route() {
    let (plain, socket, fabric) = (card("", false), card("SOCKET", true), card("LibFabric:TCP", false));
    let fabric_only = card("libfabric:tcp", true);
    for (first, second, is_local, expected) in [
        (&plain, &plain, true, Some(Route::SharedMemory)),
        (&plain, &plain, false, Some(Route::Tcp)),
        (&plain, &socket, true, Some(Route::Tcp)),
        (&fabric, &fabric, true, Some(Route::SharedMemory)),
        (&fabric, &fabric, false, Some(Route::Fabric)),
        (&fabric, &fabric_only, true, Some(Route::Fabric)),
        (&fabric, &socket, false, None),
    ] {
        assert_eq!([first.route(second, is_local).ok(), second.route(first, is_local).ok()], [expected; 2]);
    }
}

#[test]
fn a_demand_that_cannot_be_met_says_why() {
    assert!(refusal(options("IB")).starts_with("NCCL_NET=IB demands a fabric"));
    assert!(refusal(options("libfabric:absent")).ends_with("finds no adapter for absent"));
    assert!(refusal(options("pigeon")).contains("must be Socket, IB"));
    for network in ["libfabric", "libfabric:verbs"] {
        assert!(refusal(Options { rdma_disabled: true, ..options(network) }).ends_with("NCCL_IB_DISABLE is set"));
    }
    let filtered = Options { adapters: Some("=absent".parse().unwrap()), ..options("libfabric:tcp") };
    assert!(refusal(filtered).contains("NCCL_IB_HCA allows none of"));
}

#[test]
fn ranks_on_one_machine_need_no_fabric() {
    let card = Transport::new(&options("libfabric:absent"), false).unwrap().card();
    assert_eq!(card.route(&card, true).unwrap(), Route::SharedMemory);
}
