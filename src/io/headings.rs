//! What a column's heading says about its contents.
//!
//! A vocabulary is a list of words separated by spaces. A word matches a whole token of the heading, or its plural;
//! with a leading `*`, it matches anywhere in the heading, as compounds need.

/// What a column is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Role {
    Name,
    /// The labels of the matrix.
    Id,
    X,
    Y,
    Z,
    #[value(alias = "lat")]
    Latitude,
    #[value(aliases = ["lon", "lng"])]
    Longitude,
    #[value(aliases = ["weight", "volume", "load"])]
    Demand,
    /// Marks the depot.
    Type,
    From,
    To,
    Distance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Meaning {
    /// Among columns with one role, the lowest rank wins.
    Role {
        role: Role,
        rank: usize,
    },
    /// A constraint that the solver does not support, by its description.
    Constraint(&'static str),
    /// The same, but only if the stops have different values.
    Grouping(&'static str),
    Informational,
    Unknown,
}

/// Whole headings, in order of preference.
const NAMES: &str = "name stopname customername label customer location city address stop site place client store shop \
    town kunde ort standort adresse nom nombre naam cliente klant id";
const X_HEADINGS: &str = "x xcoord xcoordinate coordx pointx posx xpos easting rechtswert";
const Y_HEADINGS: &str = "y ycoord ycoordinate coordy pointy posy ypos northing hochwert";
const Z_HEADINGS: &str = "z zcoord zcoordinate coordz pointz posz zpos";
const TYPE_HEADINGS: &str = "type kind role category typ art tipo stoptype locationtype nodetype sitetype pointtype \
    customertype depot isdepot depotflag";

const LATITUDES: &str = "*latitud lat *breitengrad breedtegraad";
const LONGITUDES: &str = "*longitud lon lng *langengrad *laengengrad lengtegraad";
const COMMENTS: &str = "note comment remark description instruction phone telephone tel mobile fax email mail contact \
    url website created updated modified timestamp zone notiz bemerkung kommentar telefon";
const IDENTIFIERS: &str = "id code ref reference key index";
const LOADS: &str = "*demand *quantit qty load payload *weight wt mass kg kgs kilo kilogram lb lbs ton tonne *volume vol \
    m3 cbm cube ldm litre liter gallon *pallet plt box boxes crate case carton parcel package pkg piece pcs units items \
    bag cage keg drum bottle container tote tray bin passenger pax seat people amount size orders deliveries \
    *menge *gewicht *bedarf *palette anzahl stuck stueck kisten pakete poids colis charge cantidad peso carga bultos aantal colli";
const INFORMATIONAL: &str = "name number no nr num order invoice account zip zipcode postcode postal plz street house \
    address city town state country county region district floor altitude elevation price value revenue status \
    row unnamed fid objectid seq sequence route stop customer site location node *nummer";

const CONSTRAINTS: [(&str, &str); 7] = [
    ("service times", "*service dwell duration unload unloading handling min mins minute *dauer duree"),
    (
        "time windows",
        "*window tw earliest latest ready due open opening close closed closing deadline *time hour slot appointment \
         start end from until till before after arrival arrive eta release available availability \
         *zeit von bis ab fruhestens spatestens heure horaire creneau debut fin hora horario ventana *tijd",
    ),
    ("pickups", "*pickup pick collect collection return backhaul supply *abhol"),
    ("paired pickups and deliveries", "shipment precedence predecessor successor dropoff"),
    ("optional stops", "prize profit reward penalty optional"),
    (
        "skills",
        "*skill requirement requires equipment restriction refrigerated chilled frozen hazmat tailgate liftgate",
    ),
    ("a limit of its own for each row", "capacity max maximum limit *kapazitat"),
];
const GROUPINGS: [(&str, &str); 3] = [
    ("priorities", "*priorit prio urgent required mandatory"),
    ("visits on different days", "day weekday date datum week frequency shift"),
    ("stops assigned to vehicles or depots", "vehicle truck van driver depot fahrzeug fahrer"),
];

/// A heading or a cell, in lower case and without diacritics.
pub(super) struct Heading {
    /// Split at punctuation and at the capitals of camel case.
    tokens: Vec<String>,
    /// The letters and digits before any bracket.
    pub stem: String,
}

fn fold_letter(letter: char) -> char {
    match letter {
        'à'..='å' => 'a',
        'ç' => 'c',
        'è'..='ë' => 'e',
        'ì'..='ï' => 'i',
        'ñ' => 'n',
        'ò'..='ö' => 'o',
        'ù'..='ü' => 'u',
        '³' => '3',
        other => other,
    }
}

impl Heading {
    pub fn new(text: &str) -> Self {
        let mut spaced = String::new();
        let mut follows_lowercase = false;
        for letter in text.chars() {
            if follows_lowercase && letter.is_uppercase() {
                spaced.push(' ');
            }
            follows_lowercase = letter.is_lowercase();
            spaced.extend(letter.to_lowercase().map(fold_letter));
        }
        let is_separator = |letter: char| !letter.is_alphanumeric();
        Self {
            tokens: spaced.split(is_separator).filter(|token| !token.is_empty()).map(str::to_owned).collect(),
            stem: spaced.split(['(', '[']).next().unwrap_or_default().replace(is_separator, ""),
        }
    }

    /// The index of the whole heading in `vocabulary`.
    pub fn find_in(&self, vocabulary: &str) -> Option<usize> {
        vocabulary.split_whitespace().position(|word| word == self.stem)
    }

    pub fn mentions(&self, vocabulary: &str) -> bool {
        vocabulary.split_whitespace().any(|word| match word.strip_prefix('*') {
            Some(fragment) => self.tokens.iter().chain([&self.stem]).any(|token| token.contains(fragment)),
            None => self
                .tokens
                .iter()
                .filter_map(|token| token.strip_prefix(word))
                .any(|suffix| suffix == "s" || suffix.bytes().all(|byte| byte.is_ascii_digit())),
        })
    }

    /// Whether the heading states that a coordinate is a length, as "x (m)" and "easting" do.
    pub fn has_length_unit(&self) -> bool {
        self.mentions("m km cm mm mi ft metre meter mile feet easting northing rechtswert hochwert")
    }

    fn classify_coordinate(&self) -> Option<Meaning> {
        let is_x = self.find_in(X_HEADINGS).is_some() || (self.mentions("x") && self.has_length_unit());
        let is_y = self.find_in(Y_HEADINGS).is_some() || (self.mentions("y") && self.has_length_unit());
        let is_angle = self.mentions("deg degree wgs");
        let (role, rank) = match () {
            () if self.mentions(LATITUDES) && self.mentions(LONGITUDES) => return None,
            () if self.mentions(LATITUDES) || (is_y && is_angle) => (Role::Latitude, 0),
            () if self.mentions(LONGITUDES) || (is_x && is_angle) || self.stem == "long" => {
                (Role::Longitude, 0)
            }
            () if self.stem == "breite" => (Role::Latitude, 1),
            () if self.stem == "lange" || self.mentions("long") => (Role::Longitude, 1),
            () if is_x => (Role::X, 0),
            () if is_y => (Role::Y, 0),
            () if self.find_in(Z_HEADINGS).is_some() => (Role::Z, 0),
            () => return None,
        };
        Some(Meaning::Role { role, rank })
    }

    /// The meaning in a table of stops.
    pub fn classify(&self) -> Meaning {
        let find_description = |kinds: &[(&'static str, &str)]| {
            kinds
                .iter()
                .find(|(_, vocabulary)| self.mentions(vocabulary))
                .map(|&(description, _)| description)
        };
        let create_role = |role, rank| Meaning::Role { role, rank };
        if let Some(meaning) = self.classify_coordinate() {
            meaning
        } else if let Some(rank) = self.find_in(NAMES) {
            create_role(Role::Name, rank)
        } else if self.find_in(TYPE_HEADINGS).is_some() {
            create_role(Role::Type, 0)
        } else if self.mentions(COMMENTS) {
            Meaning::Informational
        } else if let Some(description) = find_description(&CONSTRAINTS) {
            Meaning::Constraint(description)
        } else if self.mentions(LOADS) && !self.mentions(IDENTIFIERS) {
            create_role(Role::Demand, 0)
        } else if let Some(description) = find_description(&GROUPINGS) {
            Meaning::Grouping(description)
        } else if self.mentions("name") {
            create_role(Role::Name, NAMES.len())
        } else if self.mentions(IDENTIFIERS) || self.mentions(INFORMATIONAL) {
            Meaning::Informational
        } else {
            Meaning::Unknown
        }
    }
}

/// Whether a row or column with this label holds a spreadsheet's totals.
pub(super) fn is_total_label(label: &str) -> bool {
    const TOTALS: [&str; 12] = [
        "total",
        "totals",
        "grand total",
        "subtotal",
        "sum",
        "summe",
        "gesamt",
        "gesamtergebnis",
        "total général",
        "total general",
        "totaal",
        "eindtotaal",
    ];
    TOTALS.iter().any(|word| label.trim_end_matches(':').eq_ignore_ascii_case(word))
}

/// A value of `--column`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ColumnAssignment {
    pub role: Role,
    pub heading: String,
}

impl std::str::FromStr for ColumnAssignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (role, heading) = text.split_once('=').ok_or("expected ROLE=HEADING, such as demand=Pallets")?;
        let role = clap::ValueEnum::from_str(role.trim(), true).map_err(|_| {
            match Heading::new(role).classify() {
                Meaning::Constraint(description) => {
                    format!("the role {role} means {description}, which lsolve does not support")
                }
                _ => {
                    "ROLE must be name, id, x, y, z, latitude, longitude, demand, type, from, to or distance"
                        .to_owned()
                }
            }
        })?;
        Ok(Self { role, heading: heading.trim().to_owned() })
    }
}

/// Whether a heading given in a flag refers to the header cell: the same text in any letter case, perhaps without its unit.
pub(super) fn is_same_heading(requested: &str, cell: &str) -> bool {
    let requested = requested.trim().to_lowercase();
    let cell = cell.to_lowercase();
    requested == cell || cell.split_once(['(', '[']).is_some_and(|(stem, _)| stem.trim() == requested)
}
