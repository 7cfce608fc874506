//! The fields of a PostHog request that capture extracts while it scans the JSON.

use std::borrow::Cow;

use weir_core::Digest;
use weir_core::json::{Cursor, Key, Kind, Value};

use crate::cookieless::PLACEHOLDER_ID;
use crate::enrichment::Sources;
use crate::item::{Field, Fields, Scan, members, present, present_map, text_of};

#[derive(Default)]
pub(crate) struct Envelope<'a> {
    pub key: Field<'a>,
    pub sent_at: Field<'a>,
    pub is_historical: bool,
}

impl<'a> Fields<'a> for Envelope<'a> {
    fn read_member(&mut self, key: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()> {
        let value = Some(cursor.value()?);
        match &*key.name() {
            b"api_key" | b"token" => self.key = present(self.key).or(value),
            b"sent_at" => self.sent_at = value,
            b"historical_migration" => self.is_historical = value.is_some_and(Value::is_true),
            _ => {}
        }
        Ok(())
    }
}

#[derive(Default)]
pub(crate) struct EventFields<'a> {
    pub uuid: Field<'a>,
    /// The event's id, in SDKs that descend from Segment's.
    pub(super) message_id: Field<'a>,
    pub(super) event: Field<'a>,
    pub(super) distinct_id: Field<'a>,
    pub(super) key: Field<'a>,
    pub(super) timestamp: Field<'a>,
    pub(super) offset: Field<'a>,
    pub(super) properties: Field<'a>,
    pub(super) options: Field<'a>,
    pub(super) session_id: Field<'a>,
    pub(super) window_id: Field<'a>,
    pub(super) set: Field<'a>,
    pub(super) set_once: Field<'a>,
    pub(super) inner: Inner<'a>,
}

/// The members of `properties` that capture reads for every event.
#[derive(Default)]
pub(super) struct Inner<'a> {
    pub(super) distinct_id: Field<'a>,
    pub(super) key: Field<'a>,
    pub(super) insert_id: Field<'a>,
    pub(super) digest: Digest,
    pub(super) has_ip: bool,
    pub(super) has_lib: bool,
    pub(super) ignores_sent_at: bool,
    pub(super) is_cookieless: bool,
    /// Whether `properties` has a member that the event's top level may also set.
    pub(super) has_movable: bool,
    pub(super) sources: Sources<'a>,
}

impl<'a> Fields<'a> for EventFields<'a> {
    #[inline]
    fn read_member(&mut self, key: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()> {
        let field = match &*key.name() {
            b"properties" if cursor.peek() == Kind::Object => {
                self.inner = Inner::default();
                self.properties = Some(cursor.object(|key, at| self.inner.read_member(key, at))?);
                return Ok(());
            }
            name @ (b"properties" | b"options" | b"$set" | b"$set_once") => {
                let field = match name {
                    b"properties" => &mut self.properties,
                    b"options" => &mut self.options,
                    b"$set" => &mut self.set,
                    _ => &mut self.set_once,
                };
                *field = present_map(Some(cursor.value()?)).or(*field);
                return Ok(());
            }
            b"event" => &mut self.event,
            b"uuid" => &mut self.uuid,
            b"distinct_id" | b"$distinct_id" => &mut self.distinct_id,
            b"token" | b"$token" | b"api_key" => &mut self.key,
            b"timestamp" => &mut self.timestamp,
            b"offset" => &mut self.offset,
            b"messageId" => &mut self.message_id,
            b"session_id" => &mut self.session_id,
            b"window_id" => &mut self.window_id,
            _ => &mut None,
        };
        *field = present(Some(cursor.value()?)).or(*field);
        Ok(())
    }
}

impl<'a> Fields<'a> for Inner<'a> {
    #[inline]
    fn read_member(&mut self, key: Key<'a>, cursor: &mut Cursor<'a>) -> Scan<()> {
        let (name, value) = (key.name(), cursor.value()?);
        self.digest.add_property(&name, value);
        match &*name {
            b"$insert_id" => self.insert_id = Some(value),
            b"distinct_id" => self.distinct_id = Some(value),
            b"token" => self.key = Some(value),
            b"$ip" => self.has_ip = true,
            b"$lib" => self.has_lib = true,
            b"$ignore_sent_at" => {
                (self.ignores_sent_at, self.has_movable) = (value.is_true(), true)
            }
            b"$cookieless_mode" => (self.is_cookieless, self.has_movable) = (value.is_true(), true),
            b"$session_id" | b"$window_id" | b"$set" | b"$set_once" => self.has_movable = true,
            b"$process_person_profile" | b"$product_tour_id" => self.has_movable = true,
            name => self.sources.note(name, value),
        }
        Ok(())
    }
}

impl<'a> EventFields<'a> {
    pub(super) fn distinct_id(&self) -> Option<Cow<'a, str>> {
        text_of(self.distinct_id).or_else(|| text_of(self.inner.distinct_id))
    }

    pub(super) fn is_cookieless(&self, distinct_id: &str) -> bool {
        let [option] = members(self.options, ["cookieless_mode"]);
        self.inner.is_cookieless
            || distinct_id == PLACEHOLDER_ID
            || option.is_some_and(Value::is_true)
    }

    pub fn key(&self) -> Option<Cow<'a, str>> {
        text_of(self.key).or_else(|| text_of(self.inner.key))
    }
}
