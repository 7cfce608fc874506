//! Splits a request's JSON into items, the elements of its batch, in a single pass.

use std::borrow::Cow;

use weir_core::json::{Cursor, Flaws, Key, Kind, SyntaxError, Value};

use crate::{Reason, Refusal};

/// The most items in a batch (SDKs send about 100). Bounds the memory that tiny items can take.
pub(crate) const MAX_ITEMS: usize = 100_000;

pub(crate) type Scan<T> = Result<T, SyntaxError>;

pub(crate) type Field<'a> = Option<Value<'a>>;

/// The members of an item that a dialect needs.
pub(crate) trait Fields<'a>: Default {
    /// Reads one member of the item. Must advance the cursor past the member's value.
    fn read_member(&mut self, key: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()>;
}

pub(crate) struct Item<'a, F> {
    pub value: Value<'a>,
    pub flaws: Flaws,
    pub fields: F,
}

impl<'a, F: Fields<'a>> Item<'a, F> {
    pub fn parse(text: &'a [u8]) -> Scan<Self> {
        let mut cursor = Cursor::new(text);
        let item = Self::scan(&mut cursor)?;
        cursor.end().map(|()| item)
    }

    #[inline]
    fn scan(cursor: &mut Cursor<'a>) -> Scan<Self> {
        let mut fields = F::default();
        let (value, flaws) = cursor.item(|cursor| match cursor.peek() {
            Kind::Object => cursor.object(|key, cursor| fields.read_member(key, cursor)),
            _ => cursor.value(),
        })?;
        Ok(Self { value, flaws, fields })
    }
}

/// The items of a body that is an envelope with a `batch`, an array, or a single item.
/// `envelope` is given the other members of the outermost object.
pub(crate) fn read_batch<'a, F: Fields<'a>>(
    text: &'a [u8],
    envelope: &mut impl Fields<'a>,
) -> Result<Vec<Item<'a, F>>, Refusal> {
    let (mut items, mut count, mut batch_kind) = (Vec::new(), 0, None);
    let mut read_items = |cursor: &mut Cursor<'a>| {
        let kind = cursor.peek();
        batch_kind = batch_kind.filter(|earlier| *earlier != Kind::Array).or(Some(kind));
        if kind != Kind::Array {
            return cursor.value().map(drop);
        }
        let array = cursor.array(|cursor| {
            count += 1;
            Item::scan(cursor).map(|item| items.extend((count <= MAX_ITEMS).then_some(item)))
        });
        array.map(drop)
    };
    let mut cursor = Cursor::new(text);
    if cursor.peek() == Kind::Array {
        read_items(&mut cursor)?;
    } else {
        cursor.object(|key, cursor| match &*key.name() {
            b"batch" => read_items(cursor),
            _ => envelope.read_member(key, cursor),
        })?;
    }
    cursor.end()?;

    match (batch_kind, count) {
        (None, _) => Ok(vec![Item::parse(text)?]),
        (Some(Kind::Array), 0) => Err(Reason::Malformed.because("the batch is empty")),
        (Some(Kind::Array), ..=MAX_ITEMS) => Ok(items),
        (Some(Kind::Array), _) => {
            Err(Reason::TooLarge.because(format!("the batch has over {MAX_ITEMS} events")))
        }
        (Some(kind), _) => {
            Err(Reason::Malformed.because(format!("`batch` is {kind}, and must be an array")))
        }
    }
}

/// Treats `null` as absent, since Python's SDKs write an absent member that way.
pub(crate) fn present(field: Field) -> Field {
    field.filter(|value| value.kind() != Kind::Null)
}

/// Treats `null` and `[]` as an absent object, since PHP writes an empty map as `[]`.
pub(crate) fn present_map(field: Field) -> Field {
    let is_empty_array = |value: &Value| matches!(value.raw(), [b'[', inner @ .., b']'] if inner.trim_ascii().is_empty());
    present(field).filter(|value| !is_empty_array(value))
}

/// The content of a string or the text of another value, unless it is absent, null or blank.
pub(crate) fn text_of(field: Field<'_>) -> Option<Cow<'_, str>> {
    present(field).map(Value::text).filter(|text| !text.trim_start().is_empty())
}

pub(crate) fn members<'a, const N: usize>(object: Field<'a>, names: [&str; N]) -> [Field<'a>; N] {
    object.map_or([None; N], |object| object.members(names))
}
