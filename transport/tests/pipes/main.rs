//! What every kind of pipe must do.

mod delivery;
mod end;
mod failure;
mod fuzz;
mod kind;
mod message;
mod routes;
mod stripes;

macro_rules! suite {
    ($($module:ident: $kind:ident),*) => {$(
        mod $module {
            suite!(@tests $kind, delivery:
                every_size_arrives,
                both_directions_flow_at_once,
                send_now_is_done_with_its_data,
                lent_data_is_copied_only_for_a_fabric,
                a_rank_may_have_many_pipes,
                one_thread_drives_both_ends,
                an_absent_receiver_holds_the_sender_back,
                a_slow_receiver_gets_everything,
                one_end_may_open_long_before_the_other,
                sleepers_are_always_woken,
                an_idle_pipe_can_be_slept_on,
                threads_share_a_transport,
                only_tcp_puts_messages_on_the_socket
            );
            suite!(@tests $kind, failure:
                a_message_that_is_too_long_is_refused,
                finished_sends_outlive_their_pipe,
                sends_finish_though_the_receiver_then_leaves,
                a_dropped_peer_closes_the_pipe,
                a_peer_that_never_opens_closes_the_pipe,
                a_killed_peer_closes_the_pipe,
                a_dropped_pipe_leaves_memory_alone,
                garbage_on_the_socket_is_an_error
            );
        }
    )*};
    (@tests $kind:ident, $file:ident: $($test:ident),*) => {$(
        #[test]
        fn $test() {
            crate::$file::$test(crate::kind::Kind::$kind);
        }
    )*};
}

suite!(tcp: Tcp, striped: Striped, shared_memory: SharedMemory, fabric: Fabric, fabric_ring: FabricRing);
