/// A SQL token other than whitespace or a comment.
pub(super) struct Word<'a> {
    /// The token in lower case, for matching keywords. Empty for a string or a quoted name.
    pub bare: String,
    pub value: String,
    /// The statement from this token on.
    pub rest: &'a str,
    pub offset: usize,
}
