/// How full one queue is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depth {
    pub queue: String,
    /// Both in the unit that runs out.
    pub held: u64,
    pub capacity: u64,
    /// What happens when it is full, and what to do. `None` if being full is part of its job.
    pub advice: Option<&'static str>,
}
