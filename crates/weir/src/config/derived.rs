//! The settings of the catalog, of windows and of reference data.

use std::num::NonZeroU32;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use weir_pipeline::catalog::CatalogOptions;

use super::values::{Size, Time};

#[derive(Deserialize)]
pub struct Catalog {
    max_names: NonZeroU32,
    #[serde(deserialize_with = "whole_seconds")]
    precision: Duration,
}

#[derive(Deserialize)]
pub struct Windows {
    #[serde(deserialize_with = "whole_seconds")]
    size: Duration,
    #[serde(deserialize_with = "whole_seconds")]
    lateness: Duration,
}

#[derive(Deserialize)]
pub struct Reference {
    pub max_size: Size<1>,
    #[serde(deserialize_with = "whole_seconds")]
    pub persons_every: Duration,
}

impl Catalog {
    pub fn options(&self) -> CatalogOptions {
        CatalogOptions { max_names: self.max_names.get() as usize, precision: self.precision }
    }
}

impl Windows {
    pub fn settings(&self) -> weir_core::Windows {
        weir_core::Windows { size: self.size, lateness: self.lateness }
    }
}

fn whole_seconds<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
    let Time(time) = Time::deserialize(from)?;
    if time.subsec_nanos() == 0 { Ok(time) } else { Err(Error::custom("it must be whole seconds")) }
}
