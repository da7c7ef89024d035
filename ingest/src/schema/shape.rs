//! The column that holds the values of a schema.

use arrow::datatypes::{self, DataType, TimeUnit};

use super::validate::Place;
use super::{Fault, Flaw, Format, Notes, Rule, Schema, Type};
use crate::json::{EACH, Json, Path};

/// It holds the 17 digits that programs print of most doubles.
const DEFAULT_SCALE: i8 = 18;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    Text,
    Integer,
    /// With its scale.
    Decimal(i8),
    Double,
    Boolean,
    Timestamp,
    Date,
    /// As text, for what has no one type.
    Json,
    Struct(Vec<Field>),
    List(Box<Shape>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub shape: Shape,
    /// And not null.
    pub is_required: bool,
    /// Whether few values would pass for one of its own: it has a format, a pattern or a list.
    pub is_distinctive: bool,
    pub notes: Notes,
}

impl Shape {
    pub fn of(schema: &Schema) -> Self {
        let parts = parts(schema);
        let rules = || parts.iter().flat_map(|part| &part.rules);
        let format = rules().find_map(|rule| if let Rule::Format(format) = rule { Some(*format) } else { None });
        let step = rules().find_map(|rule| if let Rule::MultipleOf(step) = rule { Some(*step) } else { None });
        let is_wide =
            rules().any(|it| matches!(it, Rule::Bound { limit, .. } if limit.is_integer() && limit.as_i64().is_none()));
        let (fields, items) = (fields(&parts), parts.iter().find_map(|part| part.items.as_ref()));
        let mut types = types(&parts);
        types.retain(|it| *it != Type::Null);
        match (&types[..], format) {
            ([Type::String], Some(Format::DateTime)) => Self::Timestamp,
            ([Type::String], Some(Format::Date)) => Self::Date,
            ([Type::String], _) => Self::Text,
            ([Type::Boolean], _) => Self::Boolean,
            ([Type::Integer], _) if is_wide => Self::Decimal(0),
            ([Type::Integer], _) => Self::Integer,
            ([Type::Number] | [Type::Integer, Type::Number], Some(Format::Double | Format::Float)) => Self::Double,
            ([Type::Number] | [Type::Integer, Type::Number], _) => {
                Self::Decimal(step.map_or(DEFAULT_SCALE, |step| step.decimals().min(38) as i8))
            }
            ([Type::Object] | [], _) if !fields.is_empty() => Self::Struct(fields),
            ([Type::Array], _) => match items.filter(|_| parts.iter().all(|part| part.prefix_items.is_empty())) {
                Some(items) => Self::List(Self::of(items).into()),
                None => Self::Json,
            },
            _ => Self::Json,
        }
    }

    pub fn fields(&self) -> &[Field] {
        if let Self::Struct(fields) = self { fields } else { &[] }
    }

    pub fn is_numeric(&self) -> bool {
        matches!(self, Self::Integer | Self::Decimal(_) | Self::Double)
    }

    pub fn is_scalar(&self) -> bool {
        !matches!(self, Self::Json | Self::Struct(_) | Self::List(_))
    }

    pub fn at(&self, path: &[String]) -> Option<&Self> {
        path.iter().try_fold(self, |shape, name| match shape {
            Self::List(element) if name == EACH => Some(&**element),
            _ => shape.fields().iter().find(|field| field.name == *name).map(|field| &field.shape),
        })
    }

    /// At any depth, and each before those within it.
    pub fn all_fields(&self, outer: &Path) -> Vec<(Path, &Field)> {
        if let Self::List(element) = self {
            return element.all_fields(&outer.join(EACH));
        }
        let own = self.fields().iter().map(|field| (outer.join(&field.name), field));
        own.flat_map(|(path, field)| [vec![(path.clone(), field)], field.shape.all_fields(&path)].concat()).collect()
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Self::Text | Self::Json => DataType::Utf8,
            Self::Integer => DataType::Int64,
            Self::Decimal(scale) => DataType::Decimal128(38, *scale),
            Self::Double => DataType::Float64,
            Self::Boolean => DataType::Boolean,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            Self::Date => DataType::Date32,
            Self::Struct(fields) => DataType::Struct(fields.iter().map(Field::to_arrow).collect()),
            Self::List(element) => DataType::new_list(element.data_type(), true),
        }
    }

    /// Finds what a valid value would lose in its column.
    pub fn validate(&self, value: &Json, faults: &mut Vec<Fault>) {
        self.check(value, Place::default(), faults)
    }

    fn check(&self, value: &Json, place: Place, faults: &mut Vec<Fault>) {
        let mut unless = |fits: bool| {
            if !fits {
                place.note(Flaw::Unfit, faults)
            }
        };
        match (self, value) {
            (Self::Struct(fields), Json::Object(members)) => {
                for (at, (name, member)) in members.iter().enumerate() {
                    match fields.iter().skip(at).chain(fields).find(|field| field.name == *name) {
                        Some(field) => field.shape.check(member, place.within(name), faults),
                        None => place.within(name).note(Flaw::Undeclared, faults),
                    }
                }
            }
            (Self::List(shape), Json::List(all)) => {
                all.iter().for_each(|it| shape.check(it, place.within(EACH), faults))
            }
            (Self::Integer, Json::Number(_)) => {
                unless(value.as_exact().is_none_or(|it| !it.is_integer() || it.as_i64().is_some()))
            }
            (Self::Decimal(scale), Json::Number(_)) => {
                unless(value.as_exact().and_then(|it| it.at_scale(*scale)).is_some())
            }
            (Self::Double, Json::Number(_)) => unless(value.as_double().is_some()),
            (Self::Json, _) | (_, Json::Null) | (Self::Boolean, Json::Bool(_)) => {}
            (Self::Text | Self::Timestamp | Self::Date, Json::Text(_)) => {}
            _ => place.note(Flaw::Mistyped(Type::of(value)), faults),
        }
    }
}

impl Field {
    pub fn to_arrow(&self) -> datatypes::Field {
        datatypes::Field::new(&self.name, self.shape.data_type(), true)
    }
}

/// The schemas that any value but null must pass.
fn parts(schema: &Schema) -> Vec<&Schema> {
    let mut all = vec![schema];
    for rule in &schema.rules {
        match rule {
            Rule::AllOf(branches) => all.extend(branches.iter().flat_map(parts)),
            Rule::AnyOf(branches) | Rule::OneOf(branches) => {
                if let [only] = Vec::from_iter(branches.iter().filter(|it| types(&[it]) != [Type::Null]))[..] {
                    all.extend(parts(only));
                }
            }
            _ => {}
        }
    }
    all
}

/// In order, and empty if nothing says.
fn types(schemas: &[&Schema]) -> Vec<Type> {
    let rules = || schemas.iter().flat_map(|part| &part.rules);
    let stated = rules().find_map(|rule| if let Rule::Types(types) = rule { Some(types.clone()) } else { None });
    let implied = |rule: &Rule| match rule {
        Rule::Enum(values) => Some(values.iter().map(Type::of).collect()),
        Rule::AnyOf(all) | Rule::OneOf(all) => {
            let each = all.iter().map(|branch| Some(types(&[branch])).filter(|types| !types.is_empty()));
            each.collect::<Option<Vec<_>>>().map(|all| all.concat())
        }
        _ => None,
    };
    let mut types = stated.or_else(|| rules().find_map(implied)).unwrap_or_default();
    types.sort();
    types.dedup();
    types
}

fn fields(schemas: &[&Schema]) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for (name, schema) in schemas.iter().flat_map(|part| &part.properties) {
        if fields.iter().all(|field| field.name != *name) {
            let mut null_faults = Vec::new();
            schema.validate(&Json::Null, &mut null_faults);
            let is_telling = |rule: &Rule| matches!(rule, Rule::Format(_) | Rule::Pattern(_) | Rule::Enum(_));
            fields.push(Field {
                name: name.clone(),
                shape: Shape::of(schema),
                is_required: !null_faults.is_empty() && schemas.iter().any(|part| part.required.contains(name)),
                is_distinctive: parts(schema).iter().flat_map(|part| &part.rules).any(is_telling),
                notes: schema.notes.clone(),
            });
        }
    }
    fields
}
