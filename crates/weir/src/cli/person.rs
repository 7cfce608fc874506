use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::ErasePersons;

#[derive(Subcommand)]
pub enum PersonAction {
    /// Find persons by an e-mail address, an id or any property, and events that only mention an address
    Find(FindPersons),
    /// Write all that is held on a person, as one JSON object on each line
    Export {
        /// Any one id of the person
        #[arg(allow_negative_numbers = true)]
        distinct_id: String,
        /// The file to write [default: standard output]
        #[arg(value_parser = |it: &str| weir_import::local_path(it.into()))]
        file: Option<PathBuf>,
    },
    /// Show a person's ids, the event behind each link, and the properties
    Show(PersonOf),
    /// Detach an id from its person, along with the ids that were linked through it
    #[command(after_help = "Given a person's first id, it takes all the others away. Events \
                            from before the split never merge them again; later ones may.")]
    Split(PersonOf),
    /// Remove persons for good, with all their ids, events and properties
    Erase(ErasePersons),
    /// Print all erasures and deletions, for `weir person erase --list`. They hold no ids
    Erasures,
    /// Verify the checksums of all persons and groups. Exits with 3 if any is damaged
    Check,
    /// Build the persons and groups of all projects again, from the stored events
    #[command(after_help = "Capture goes on meanwhile. Persons that are whole gain only what \
                            they lack, and damaged ones are replaced in the last step.")]
    Rebuild,
}

#[derive(Args)]
pub struct FindPersons {
    /// Case and surrounding spaces are ignored
    #[arg(allow_hyphen_values = true)]
    pub value: String,
    /// Look only at this property. A path has dots between its levels
    #[arg(long, value_name = "NAME")]
    pub property: Option<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct PersonOf {
    #[arg(allow_negative_numbers = true)]
    pub distinct_id: String,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}
