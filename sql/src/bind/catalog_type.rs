//! Casts to and from the catalog's types. A plan has only the types that they are stored as.

use icepilot_types::{CatalogType, SqlState, Type};

use super::query::{Body, Item};
use super::scope::Relation;
use super::typed::Typed;
use super::{Binder, Result};
use crate::CatalogFunction;

impl Typed {
    /// The same value, as another type that is stored alike.
    pub(super) fn taken_as(self, ty: Type) -> Self {
        Self::new(self.expr, ty)
    }

    /// A `name` or a `"char"` as the text that it is, and a vector as an array, for whatever has no form for them.
    pub(super) fn ordinary(self) -> Self {
        match self.ty {
            Type::Catalog(CatalogType::OidVector) => self.taken_as(Type::array_of(Type::OID)),
            Type::Catalog(ty) if !self.ty.is_oid() => self.taken_as(ty.stored()),
            _ => self,
        }
    }

    /// The subscript of its first element.
    pub(super) fn lower_bound(&self) -> i32 {
        i32::from(!is_vector(&self.ty))
    }
}

impl Binder<'_> {
    /// One of the two types [`is_of_catalog`].
    pub(super) fn cast_of_catalog(&mut self, value: Typed, to: &Type) -> Result<Typed> {
        let (from, texts) = (value.ty.clone(), Type::array_of(Type::Text));
        let (old, new) = (element(&from), element(to));
        let are_alike = matches!(from, Type::Array(_)) == matches!(to, Type::Array(_));
        let as_texts = if matches!(from, Type::Array(_)) { texts.clone() } else { Type::Text };
        let missing = || SqlState::CannotCoerce.error(format!("cannot cast type {from} to {to}"));
        let value = match (old, new) {
            _ if !are_alike && matches!(from, Type::Array(_)) && !is_text(to) => return Err(missing()),
            _ if is_vector(&from) && is_text(to) => self.function("array_to_string", vec![value, Typed::text(" ")])?,
            _ if is_vector(&from) => value.ordinary(),
            _ if are_alike && old.is_oid() && new.is_oid() => return Ok(value.taken_as(to.clone())),
            (&Type::Catalog(ty), _) if ty.names_an_object() && is_text(new) => {
                self.about_catalog(CatalogFunction::NameOf(ty), vec![value], as_texts)?
            }
            (Type::Catalog(_), _) if is_text(new) || old.is_oid() && new.is_integer() || *old == Type::NAME => {
                value.taken_as(from.stored())
            }
            (Type::Text, &Type::Catalog(ty)) if ty.names_an_object() => {
                let names = self.cast(value, if are_alike { &as_texts } else { &texts })?;
                return self.find_now(CatalogFunction::Find { ty, is_required: true }, names, to);
            }
            (Type::Text, Type::Catalog(CatalogType::Name)) => {
                return Ok(self.cast(value, &to.stored())?.taken_as(to.clone()));
            }
            (Type::Text, Type::Catalog(_)) => {
                let text = self.cast(value, &Type::Text)?;
                return self.find_now(CatalogFunction::Read(to.clone()), text, to);
            }
            _ if are_alike && old.is_integer() && new.is_oid() => {
                let digits = self.cast(value, &Type::Text)?;
                let oids = if from == *old { Type::OID } else { Type::array_of(Type::OID) };
                return self.about_catalog(CatalogFunction::Read(oids), vec![digits], to.clone());
            }
            (_, Type::Catalog(CatalogType::Name)) => self.cast(value, &as_texts)?,
            _ => return Err(missing()),
        };
        self.cast(value, to)
    }

    /// As in PostgreSQL, a constant that names nothing fails the query even if no row reaches it.
    fn find_now(&mut self, function: CatalogFunction, text: Typed, to: &Type) -> Result<Typed> {
        Typed::checked_call(self.catalog_call(function)?, [text], to.clone())
    }

    /// Turns the columns whose text isn't that of their stored values into that text.
    pub(super) fn for_clients(&mut self, relation: Relation) -> Result<Relation> {
        let is_printed = |ty: &Type| matches!(element(ty), Type::Catalog(ty) if ty.names_an_object() || ty.is_vector());
        if !relation.columns.iter().any(|column| is_printed(&column.ty)) {
            return Ok(relation);
        }
        let mut items = Vec::new();
        for column in relation.columns {
            let value = match &column.ty {
                ty if !is_printed(ty) => column.value(),
                Type::Array(_) => self.cast(column.value(), &Type::array_of(Type::Text))?,
                _ => self.cast(column.value(), &Type::Text)?,
            };
            items.push(Item { name: column.name, value });
        }
        self.finish(Body { plan: relation.plan, items, order: Vec::new() }, None, None)
    }
}

/// Whether it is one of the catalog's types, or an array of one.
pub(super) fn is_of_catalog(ty: &Type) -> bool {
    matches!(element(ty), Type::Catalog(_))
}

/// Whether a value converts unasked, where one of the types is the catalog's.
pub(super) fn converts(from: &Type, to: &Type) -> bool {
    to.is_oid() && (from.is_oid() || from.is_integer())
        || is_text(from) && *to == Type::Text
        || *from == Type::Text && *to == Type::NAME
}

/// The type in which two different ones meet, where one is the catalog's.
pub(super) fn meeting(a: &Type, b: &Type) -> Option<Type> {
    match (a, b) {
        _ if is_text(a) && is_text(b) => Some(Type::Text),
        _ if a.is_oid() && b.is_oid() => Some(Type::OID),
        _ => [(a, b), (b, a)].into_iter().find(|(from, to)| converts(from, to)).map(|(_, to)| to.clone()),
    }
}

fn element(ty: &Type) -> &Type {
    if let Type::Array(element) = ty { element } else { ty }
}

fn is_text(ty: &Type) -> bool {
    [Type::Text, Type::NAME, Type::CHAR].contains(ty)
}

fn is_vector(ty: &Type) -> bool {
    matches!(ty, Type::Catalog(ty) if ty.is_vector())
}
