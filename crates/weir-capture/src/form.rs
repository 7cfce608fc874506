//! Query strings and forms, as bytes: a payload in one need not be UTF-8.

use percent_encoding::percent_decode;

pub(crate) fn field(form: &[u8], name: &str) -> Option<Vec<u8>> {
    let mut pairs = form.split(|byte| *byte == b'&');
    let value = pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    let spaced = Vec::from_iter(value.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }));
    Some(percent_decode(&spaced).collect())
}
