//! What the command's drawings have in common.

use std::io::{Result, Write};

const STYLE: &str = "text{font:11px sans-serif;fill:#444}.title{font-size:13px;font-weight:bold;fill:#111}\
    .middle{text-anchor:middle}.end{text-anchor:end}.paper{fill:#fff;stroke:none}";

/// XML has no way to write control characters.
fn escape(text: &str) -> String {
    quick_xml::escape::escape(text.replace(|it: char| it.is_control() || matches!(it, '\u{fffe}' | '\u{ffff}'), ""))
        .into()
}

pub fn text(class: &str, (x, y): (f64, f64), text: &str) -> String {
    format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{}</text>"#, escape(text))
}

/// The tip is shown while the pointer rests on the shapes.
pub fn with_tip(tip: &str, shapes: &[String]) -> String {
    format!("<g><title>{}</title>{}</g>", escape(tip), shapes.concat())
}

/// Cut short if it has more letters.
pub fn fitted(text: &str, letters: usize) -> String {
    text.char_indices().nth(letters).map_or_else(|| text.into(), |(end, _)| format!("{}…", &text[..end]))
}

pub fn write(out: &mut impl Write, (width, height): (f64, f64), style: &str, shapes: &[String]) -> Result<()> {
    let (width, height) = (width.ceil(), height.ceil());
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}">
<style>{STYLE}{style}</style>
<rect class="paper" width="{width}" height="{height}"/>
{}
</svg>"#,
        shapes.join("\n")
    )
}
