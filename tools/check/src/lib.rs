//! A black-box checker. It sends numbered events, records what each request was told, and judges
//! what queries return. It shares no code with the server. Internal to Weir, with no stable API.

mod history;
mod load;
mod verdict;

pub use self::history::{Attempts, History, Row};
pub use self::load::Load;
pub use self::verdict::{Accounts, Ending, Violation};
