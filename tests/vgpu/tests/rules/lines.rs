//! A line is indivisible only if its eight threads store it together.

use crate::api::LEGACY;
use crate::scenario::on_each_vendor;

#[test]
fn a_line_is_torn_unless_it_is_stored_as_one() {
    on_each_vendor().passes(|api| {
        for as_lines in [1, 0] {
            let (lines, torn, stream) = (api.zeroed(16 * 128), api.zeroed(8), api.stream());
            api.launch(api.kernel("watch_lines"), [1, 128], &[lines, torn], LEGACY).unwrap();
            api.launch(api.kernel("fill_lines"), [1, 128], &[lines, as_lines], stream).unwrap();
            api.synchronize(stream).and_then(|()| api.destroy_stream(stream)).unwrap();
            assert_eq!(api.read(torn), 1 - as_lines);
        }
    });
}

#[test]
fn threads_must_cover_a_line_in_order() {
    on_each_vendor().violates("line access", |api| api.run("reverse_line", 128, &[api.zeroed(16 * 128)]));
}
