//! From a schema as it is written to its rules.

use std::cell::Cell;

use regex::Regex;

use super::End::{Least, Most};
use super::{Pattern, Rule, Schema, Type};
use crate::json::{Json, MAX_DEPTH};

/// References are written out, and so can multiply.
const MAX_SCHEMAS: usize = 20_000;
const ENDLESS: &str = "it is too large or too deep, or refers to itself";
const ANNOTATIONS: [&str; 14] = [
    "$schema",
    "$id",
    "$comment",
    "$defs",
    "definitions",
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "contentEncoding",
    "contentMediaType",
];

type Result<T> = std::result::Result<T, String>;

#[derive(Clone, Copy)]
struct Reader<'a> {
    root: &'a Json<'static>,
    count: &'a Cell<usize>,
    depth: usize,
}

impl Schema {
    pub fn read(written: &Json<'static>) -> Result<Self> {
        let read = Reader { root: written, count: &Cell::new(0), depth: 0 }.schema(written);
        read.map_err(|cause| if cause.ends_with(ENDLESS) { ENDLESS.into() } else { cause })
    }
}

impl Reader<'_> {
    fn schema(self, written: &Json<'static>) -> Result<Schema> {
        self.count.set(self.count.get() + 1);
        if self.depth > MAX_DEPTH || self.count.get() > MAX_SCHEMAS {
            return Err(ENDLESS.into());
        }
        let (inner, mut schema) = (Self { depth: self.depth + 1, ..self }, Schema::default());
        match written {
            Json::Bool(allows) => schema.rules.extend((!allows).then_some(Rule::Never)),
            Json::Object(members) => {
                for (keyword, value) in members.iter().filter(|(it, _)| !ANNOTATIONS.contains(&&**it) && it != "$ref") {
                    inner
                        .keyword(&mut schema, (keyword, value), written)
                        .map_err(|cause| format!("{keyword}: {cause}"))?;
                }
            }
            _ => return Err("a schema must be a mapping".into()),
        }
        if let Some(reference) = written.get("$ref") {
            let target = inner.schema(self.find(text(reference)?)?)?;
            if schema == Schema::default() {
                let own = std::mem::replace(&mut schema, target).notes;
                schema.notes.tags.extend(own.tags);
                schema.notes.is_unsteady |= own.is_unsteady;
            } else {
                schema.rules.push(Rule::AllOf(vec![target]));
            }
        }
        let description = written.get("description").and_then(Json::as_text);
        schema.notes.description = description.map(String::from).or(schema.notes.description);
        Ok(schema)
    }

    fn keyword(self, schema: &mut Schema, (keyword, value): (&str, &Json<'static>), all: &Json<'static>) -> Result<()> {
        let sibling = |name| all.get(name).map_or(Ok(Schema::default()), |it| self.schema(it));
        let (rules, number) = (&mut schema.rules, || value.as_exact().ok_or("it must be a number"));
        let bound = |end, is_exclusive| number().map(|limit| Rule::Bound { end, limit, is_exclusive });
        let counted = |end, of| count(value).map(|limit| Rule::Count { end, limit, of });
        match keyword {
            "properties" => schema.properties = self.named(value)?,
            "required" => schema.required = texts(value)?,
            "items" => schema.items = Some(self.schema(value)?.into()),
            "prefixItems" => schema.prefix_items = self.several(value)?,
            "x-tags" => schema.notes.tags = texts(value)?,
            "x-steady" => schema.notes.is_unsteady = !flag(value)?,
            "type" => rules.push(types(value)?),
            "enum" => rules.push(Rule::Enum(list(value)?.into())),
            "const" => rules.push(Rule::Enum(vec![value.clone()])),
            "minimum" => rules.push(bound(Least, false)?),
            "maximum" => rules.push(bound(Most, false)?),
            "exclusiveMinimum" => rules.push(bound(Least, true)?),
            "exclusiveMaximum" => rules.push(bound(Most, true)?),
            "multipleOf" if number()?.is_positive() => rules.push(Rule::MultipleOf(number()?)),
            "multipleOf" => return Err("it must be above zero".into()),
            "minLength" => rules.push(counted(Least, Type::String)?),
            "maxLength" => rules.push(counted(Most, Type::String)?),
            "minItems" => rules.push(counted(Least, Type::Array)?),
            "maxItems" => rules.push(counted(Most, Type::Array)?),
            "minProperties" => rules.push(counted(Least, Type::Object)?),
            "maxProperties" => rules.push(counted(Most, Type::Object)?),
            "pattern" => rules.push(Rule::Pattern(pattern(text(value)?)?)),
            "format" => {
                rules.push(Rule::Format(text(value)?.parse().map_err(|_| format!("{value} can't be checked"))?))
            }
            "uniqueItems" => rules.extend(flag(value)?.then_some(Rule::UniqueItems)),
            "contains" => rules.push(Rule::Contains {
                schema: self.schema(value)?,
                least: all.get("minContains").map_or(Ok(1), count)?,
                most: all.get("maxContains").map_or(Ok(usize::MAX), count)?,
            }),
            "propertyNames" => rules.push(Rule::PropertyNames(self.schema(value)?)),
            "additionalProperties" if all.get("patternProperties").is_some() => {}
            "additionalProperties" => rules.push(Rule::OtherMembers(Vec::new(), self.schema(value)?)),
            "patternProperties" => {
                let each = self.named(value)?.into_iter().map(|(text, schema)| Ok((pattern(&text)?, schema)));
                rules.push(Rule::OtherMembers(each.collect::<Result<_>>()?, sibling("additionalProperties")?));
            }
            "dependentSchemas" => {
                rules.extend(self.named(value)?.into_iter().map(|(name, it)| Rule::Dependent(name, it)))
            }
            "dependentRequired" => {
                for (name, others) in mapping(value)? {
                    rules.push(Rule::Dependent(
                        name.to_string(),
                        Schema { required: texts(others)?, ..Schema::default() },
                    ));
                }
            }
            "allOf" => rules.push(Rule::AllOf(self.several(value)?)),
            "anyOf" => rules.push(Rule::AnyOf(self.several(value)?)),
            "oneOf" => rules.push(Rule::OneOf(self.several(value)?)),
            "not" => rules.push(Rule::Not(self.schema(value)?)),
            "if" => rules.push(Rule::If {
                condition: self.schema(value)?.into(),
                then: sibling("then")?.into(),
                otherwise: sibling("else")?.into(),
            }),
            "then" | "else" | "minContains" | "maxContains" => {}
            _ if keyword.starts_with("x-") => {}
            _ => return Err("there is no such keyword, or it is not supported".into()),
        }
        Ok(())
    }

    fn named(self, value: &Json<'static>) -> Result<Vec<(String, Schema)>> {
        let read = |(name, schema): &(_, _)| self.schema(schema).map_err(|cause| format!("{name}: {cause}"));
        mapping(value)?.iter().map(|member| Ok((member.0.to_string(), read(member)?))).collect()
    }

    fn several(self, value: &Json<'static>) -> Result<Vec<Schema>> {
        list(value)?.iter().map(|schema| self.schema(schema)).collect()
    }

    fn find(&self, reference: &str) -> Result<&Json<'static>> {
        let pointer = reference.strip_prefix('#').ok_or("$ref: it must begin with #, as nothing is fetched")?;
        let names = pointer.split('/').skip(1).map(|name| name.replace("~1", "/").replace("~0", "~"));
        self.root.at(&Vec::from_iter(names)).ok_or_else(|| format!("$ref: there is no {reference}"))
    }
}

fn types(value: &Json) -> Result<Rule> {
    let names = if let Json::List(names) = value { &names[..] } else { std::slice::from_ref(value) };
    // In YAML, null without quotes is no text.
    let read =
        |name: &Json| name.as_text().unwrap_or(&name.to_string()).parse().map_err(|_| format!("{name} is no type"));
    let mut types: Vec<Type> = names.iter().map(read).collect::<Result<_>>()?;
    types.sort();
    Ok(Rule::Types(types))
}

/// In JSON Schema, these classes hold ASCII alone.
fn pattern(written: &str) -> Result<Pattern> {
    let (mut text, mut characters) = (String::new(), written.chars());
    while let Some(character) = characters.next() {
        match (character, if character == '\\' { characters.next() } else { None }) {
            (_, Some('d')) => text += "[0-9]",
            (_, Some('D')) => text += "[^0-9]",
            (_, Some('w')) => text += "[0-9A-Za-z_]",
            (_, Some('W')) => text += "[^0-9A-Za-z_]",
            (character, escaped) => text.extend([character].into_iter().chain(escaped)),
        }
    }
    let cause = |error: regex::Error| error.to_string().lines().last().unwrap_or_default().replace("error: ", "");
    Regex::new(&text).map(Pattern).map_err(cause)
}

fn text<'a>(value: &'a Json) -> Result<&'a str> {
    value.as_text().ok_or_else(|| format!("{value} must be text"))
}

fn texts(value: &Json) -> Result<Vec<String>> {
    list(value)?.iter().map(|it| text(it).map(String::from)).collect()
}

fn flag(value: &Json) -> Result<bool> {
    if let Json::Bool(flag) = value { Ok(*flag) } else { Err("it must be true or false".into()) }
}

fn count(value: &Json) -> Result<usize> {
    value.as_exact().and_then(|it| it.as_i64()?.try_into().ok()).ok_or_else(|| "it must be a count".into())
}

fn list<'a, 'b>(value: &'a Json<'b>) -> Result<&'a [Json<'b>]> {
    if let Json::List(elements) = value { Ok(elements) } else { Err("it must be a list".into()) }
}

fn mapping<'a, 'b>(value: &'a Json<'b>) -> Result<&'a [crate::json::Member<'b>]> {
    if let Json::Object(members) = value { Ok(members) } else { Err("it must be a mapping".into()) }
}
