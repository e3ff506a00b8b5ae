pub fn header() -> String { String::new() }
