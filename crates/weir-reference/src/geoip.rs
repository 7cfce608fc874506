//! A MaxMind database as a table whose keys are addresses.

use std::net::IpAddr;
use std::path::Path;

use maxminddb::{MaxMindDbError, Reader};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::Error;

/// The whole database is held in memory.
pub struct GeoIp(Reader<Vec<u8>>);

/// The fields that the City, Country and ASN databases have for an address.
#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Record<'a> {
    city: Place<'a>,
    subdivisions: Vec<Place<'a>>,
    country: Place<'a>,
    continent: Place<'a>,
    postal: Place<'a>,
    location: Location<'a>,
    autonomous_system_number: Option<u32>,
    autonomous_system_organization: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Place<'a> {
    iso_code: Option<&'a str>,
    code: Option<&'a str>,
    names: Names<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Names<'a> {
    en: Option<&'a str>,
}

#[derive(Default, Deserialize)]
#[serde(default, bound = "'de: 'a")]
struct Location<'a> {
    latitude: Option<f64>,
    longitude: Option<f64>,
    time_zone: Option<&'a str>,
}

impl GeoIp {
    pub fn open(path: &Path) -> Result<Self, Error> {
        Self::of(std::fs::read(path)?)
    }

    pub(crate) fn of(bytes: Vec<u8>) -> Result<Self, Error> {
        Reader::from_source(bytes).map(Self).map_err(invalid)
    }

    /// Decodes every record now, because damage found at a lookup would stall events.
    pub fn verify(&self) -> Result<(), Error> {
        let mut checked = std::collections::HashSet::new();
        for network in self.0.networks(Default::default()).map_err(invalid)? {
            let network = network.map_err(invalid)?;
            if checked.insert(network.offset()) {
                network.decode::<Record>().map_err(invalid)?;
            }
        }
        Ok(())
    }

    /// Looks up an IP address, and returns its location as JSON with PostHog's property names.
    pub(crate) fn row(&self, key: &str) -> Result<Option<Vec<u8>>, Error> {
        let address = key.trim().parse::<IpAddr>().map(|it| it.to_canonical());
        let address = address.ok().filter(|it| it.is_ipv4() || self.0.metadata().ip_version == 6);
        let found = address.map(|it| self.0.lookup(it)?.decode::<Record>());
        let Some(record) = found.transpose().map_err(invalid)?.flatten() else { return Ok(None) };
        let Record { city, country, continent, postal, location, .. } = &record;
        let region = record.subdivisions.first();
        let columns = [
            ("city_name", json!(city.names.en)),
            ("subdivision_1_code", json!(region.and_then(|it| it.iso_code))),
            ("subdivision_1_name", json!(region.and_then(|it| it.names.en))),
            ("country_code", json!(country.iso_code)),
            ("country_name", json!(country.names.en)),
            ("continent_code", json!(continent.code)),
            ("continent_name", json!(continent.names.en)),
            ("postal_code", json!(postal.code)),
            ("latitude", json!(location.latitude)),
            ("longitude", json!(location.longitude)),
            ("time_zone", json!(location.time_zone)),
            ("asn", json!(record.autonomous_system_number)),
            ("asn_organization", json!(record.autonomous_system_organization)),
        ];
        Ok(Some(Value::from_iter(columns).to_string().into_bytes()))
    }
}

fn invalid(error: MaxMindDbError) -> Error {
    Error::Invalid(format!("it is no sound MaxMind database: {error}"))
}
