/// How full one queue is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Depth {
    pub queue: String,
    /// `held` and `capacity` are in the unit that limits the queue, such as bytes.
    pub held: u64,
    pub capacity: u64,
    /// What happens when the queue is full, and what to do. `None` if a full queue is normal.
    pub advice: Option<&'static str>,
}
