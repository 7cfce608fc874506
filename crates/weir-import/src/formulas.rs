//! Escaping CSV cells that a spreadsheet would run as formulas.

/// Puts an apostrophe before a cell that begins like a formula, so no spreadsheet runs it.
pub fn no_formula(text: &str) -> String {
    if needs_apostrophe(text) { format!("'{text}") } else { text.into() }
}

/// Undoes [`no_formula`].
pub(crate) fn without_apostrophe(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|text| needs_apostrophe(text)).unwrap_or(cell)
}

/// Whether a cell needs escaping. Leading apostrophes are skipped, so that escaping is reversible.
fn needs_apostrophe(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    bare.trim_start().starts_with(['=', '+', '-', '@'])
        && !bare.parse::<f64>().is_ok_and(f64::is_finite)
}
