//! The type of Segment's groups, which have none of their own.

use memchr::memmem;
use weir_core::json::{Cursor, Object, SyntaxError, quoted};

/// The type that they have unless the project names one.
pub(crate) const SEGMENT_GROUP: &str = "segment_group";

/// The properties with Segment's groups under the type `name`, if they name any.
pub(crate) fn with_group_type(
    properties: &[u8],
    name: &str,
) -> Result<Option<Vec<u8>>, SyntaxError> {
    if memmem::find(properties, SEGMENT_GROUP.as_bytes()).is_none() {
        return Ok(None);
    }
    let [kind, groups] = Cursor::new(properties).members(["$group_type", "$groups"])?;
    let (mut object, mut is_changed) = (Object::parse(properties)?, false);
    if kind.is_some_and(|it| it.text() == SEGMENT_GROUP) {
        object.set("$group_type", quoted(name));
        is_changed = true;
    }
    if let Some(groups) = groups
        && let [Some(key), None] = groups.members([SEGMENT_GROUP, name])
    {
        let mut groups = Object::parse(groups.raw())?;
        groups.remove(SEGMENT_GROUP);
        groups.set(name, key.raw());
        object.set("$groups", groups.text());
        is_changed = true;
    }
    Ok(is_changed.then(|| object.text()))
}
