/// How full one queue is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depth {
    pub queue: String,
    /// `held` and `capacity` are in the unit that limits the queue, such as bytes.
    pub held: u64,
    pub capacity: u64,
    /// What happens when it is full, and what to do. `None` if being full is part of its job.
    pub advice: Option<&'static str>,
}
