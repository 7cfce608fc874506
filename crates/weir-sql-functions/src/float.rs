//! A float's text, with the digits that PostgreSQL chooses.

use std::borrow::Cow;

use bigdecimal::BigDecimal;

pub(crate) fn real(value: f32) -> String {
    let around = [value.next_down(), value, value.next_up()].map(f64::from);
    layout(&strictly_between(ryu::Buffer::new().format(value), around), f32::DIGITS)
}

pub(crate) fn double(value: f64) -> String {
    let around = [value.next_down(), value, value.next_up()];
    layout(&strictly_between(ryu::Buffer::new().format(value), around), f64::DIGITS)
}

/// PostgreSQL never prints a number that lies exactly halfway to the next float, as 1e23 does, even
/// if it would be read back as `value`. It takes the fewest digits that are nearer than that.
fn strictly_between(shortest: &str, [below, value, above]: [f64; 3]) -> Cow<'_, str> {
    // Between floats that are closer than 2, the halfway number is never the shortest.
    let exact = [below, value, above].map(|it| (above - below >= 3.0).then(|| it.try_into()));
    let [Some(Ok(below)), Some(Ok(exact)), Some(Ok(above))]: [Option<Result<BigDecimal, _>>; 3] =
        exact
    else {
        return shortest.into();
    };
    let (low, high) = ((below + &exact).half(), (above + &exact).half());
    let longer = (0..17).map(|decimals| format!("{value:.decimals$e}").into());
    let is_between = |it: &Cow<str>| it.parse().is_ok_and(|it: BigDecimal| low < it && it < high);
    [shortest.into()].into_iter().chain(longer).find(is_between).unwrap_or(shortest.into())
}

/// Reformats a float's shortest round-trip digits. Only very small or large values get an exponent.
fn layout(shortest: &str, digits: u32) -> String {
    let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
    let (sign, mantissa) = mantissa.split_at(mantissa.starts_with('-').into());
    let all = mantissa.replace('.', "");
    let (Ok(exponent), Some(zeros)) =
        (exponent.parse::<i32>(), all.find(|it: char| matches!(it, '1'..='9')))
    else {
        return shortest.trim_end_matches(".0").replace("inf", "Infinity");
    };
    let figures = all.trim_matches('0');
    let exponent =
        exponent + mantissa.find('.').unwrap_or(mantissa.len()) as i32 - zeros as i32 - 1;
    let is_scientific = !(-4..digits as i32).contains(&exponent);
    let whole = if is_scientific { 1 } else { (exponent + 1).max(0) as usize };
    let number = match figures.split_at_checked(whole) {
        Some(("", _)) => format!("0.{}{figures}", "0".repeat((-exponent - 1) as usize)),
        None | Some((_, "")) => format!("{figures:0<whole$}"),
        Some((before, after)) => format!("{before}.{after}"),
    };
    if is_scientific { format!("{sign}{number}e{exponent:+03}") } else { format!("{sign}{number}") }
}
