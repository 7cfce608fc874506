//! The block list for senders, and read tokens.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weir_core::Timestamp;

use super::{Project, ProjectError, Projects, Result, check_limit, check_name};

const MAX_BLOCKED: usize = 10_000;
const MIN_TOKEN_LEN: usize = 32;
const MAX_TOKENS_PER_PROJECT: usize = 1_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReadToken {
    pub name: String,
    /// The token's SHA-256 hash. Tokens are random and long, so a slow hash would add nothing.
    #[serde(with = "hex")]
    pub hash: [u8; 32],
    pub created_at: Timestamp,
}

impl Projects {
    pub fn blocked(&self) -> &BTreeSet<IpNet> {
        &self.blocked
    }

    pub fn block(&mut self, networks: &[IpNet]) -> Result<()> {
        self.blocked.extend(networks.iter().map(IpNet::trunc));
        check_limit(self.blocked.len(), MAX_BLOCKED, "blocked addresses and networks")
    }

    pub fn unblock(&mut self, networks: &[IpNet]) -> Result<()> {
        let missing = networks.iter().find(|it| !self.blocked.remove(&it.trunc()));
        missing.map_or(Ok(()), |it| Err(ProjectError::NotBlocked(*it)))
    }

    /// The read token with this value, and the project that it may read.
    pub fn read_token(&self, token: &str) -> Option<(&Project, &ReadToken)> {
        let hash = hash_of_token(token);
        let mut projects = self.all().iter();
        projects.find_map(|project| {
            Some((project, project.read_tokens.iter().find(|it| it.hash == hash)?))
        })
    }
}

impl Project {
    pub fn add_token(&mut self, name: &str, token: &str, now: Timestamp) -> Result<()> {
        check_name(name)?;
        if token.len() < MIN_TOKEN_LEN {
            return Err(ProjectError::ShortToken(MIN_TOKEN_LEN));
        }
        if self.read_tokens.iter().any(|it| it.name == name) {
            return Err(ProjectError::TokenNameTaken(name.into()));
        }
        check_limit(
            self.read_tokens.len() + 1,
            MAX_TOKENS_PER_PROJECT,
            "read tokens in a project",
        )?;
        let hash = hash_of_token(token);
        self.read_tokens.push(ReadToken { name: name.into(), hash, created_at: now });
        Ok(())
    }

    pub fn revoke_token(&mut self, name: &str) -> Result<()> {
        let index = self.read_tokens.iter().position(|it| it.name == name);
        self.read_tokens.remove(index.ok_or_else(|| ProjectError::NoSuchToken(self.name.clone()))?);
        Ok(())
    }
}

/// Blocked networks, sorted and without overlaps, for binary search.
pub(crate) struct BlockList(Vec<IpNet>);

impl BlockList {
    pub fn of(projects: &Projects) -> Self {
        let mut networks = IpNet::aggregate(&Vec::from_iter(projects.blocked().iter().copied()));
        networks.sort_by_key(IpNet::network);
        Self(networks)
    }

    pub fn has(&self, address: IpAddr) -> bool {
        let before = &self.0[..self.0.partition_point(|it| it.network() <= address)];
        before.last().is_some_and(|it| it.contains(&address))
    }
}

/// What is stored in a token's place.
pub(super) fn hash_of_token(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_blocked_by_any_network_around_it() {
        let mut projects = Projects::default();
        let networks = ["10.0.0.0/8", "10.1.0.0/16", "192.0.2.7/32", "2001:db8::5/32"];
        projects.block(&networks.map(|it| it.parse().unwrap())).unwrap();
        let addresses = ["10.2.0.1", "192.0.2.7", "2001:db8:1::", "11.0.0.0", "192.0.2.8", "::1"];
        let found = addresses.map(|it| BlockList::of(&projects).has(it.parse().unwrap()));
        assert_eq!(found, [true, true, true, false, false, false]);
    }
}
