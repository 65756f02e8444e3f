//! The arguments of a call: as a front end holds them, and as an operator reads them.

use std::rc::Rc;

use super::schema::Schema;
use crate::{Error, Result, View, memory};

/// A front end's tensor.
pub(crate) trait Viewable {
    fn view(&self) -> View<'_>;
}

pub(crate) enum Value {
    None,
    Tensor(Rc<dyn Viewable>),
    Float(f64),
    Int(i64),
    Bool(bool),
    Text(String),
    List(Vec<Value>),
}

/// A value for each parameter of the schema, of the kind that it names.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub schema: &'a Schema,
    pub values: &'a [Value],
}

impl<'a> Arguments<'a> {
    /// Panics unless the schema has a parameter of this name and type.
    pub fn get<T: FromValue<'a>>(self, name: &'static str) -> Result<T> {
        let place = self.schema.parameters.iter().position(|parameter| parameter.name == name);
        let place = place.unwrap_or_else(|| panic!("{} has no parameter {name}", self.schema.name));
        T::from_value(name, self.values.get(place).unwrap_or(&Value::None))
    }

    pub fn view(self, name: &'static str) -> Result<View<'a>> {
        self.get(name)
    }

    pub fn text(self, name: &'static str) -> Result<&'a str> {
        self.get(name)
    }

    /// `N` numbers from `least` to 2³¹ - 1, such as a height and a width. torch does not check the length of a list.
    pub fn sizes<const N: usize>(self, name: &'static str, least: i64) -> Result<[usize; N]> {
        let sizes: Vec<i64> = self.get(name)?;
        match <[i64; N]>::try_from(&sizes[..]) {
            Ok(sizes) if sizes.iter().all(|size| (least..=i32::MAX.into()).contains(size)) => {
                Ok(sizes.map(|size| size as usize))
            }
            _ => Err(Error::input(name, format!("{N} numbers from {least} to 2^31 - 1"), format!("{sizes:?}"))),
        }
    }

    pub fn optional_sizes<const N: usize>(self, name: &'static str, least: i64) -> Result<Option<[usize; N]>> {
        self.get::<Option<&[Value]>>(name)?.map(|_| self.sizes(name, least)).transpose()
    }
}

pub(crate) trait FromValue<'a>: Sized {
    /// `name` is the argument that errors blame.
    fn from_value(name: &'static str, value: &'a Value) -> Result<Self>;
}

macro_rules! from_value {
    ($($type:ty: $expected:literal, $pattern:pat => $result:expr;)*) => {$(
        impl<'a> FromValue<'a> for $type {
            fn from_value(name: &'static str, value: &'a Value) -> Result<Self> {
                match value {
                    $pattern => Ok($result),
                    Value::None => Err(Error::input(name, $expected, "none")),
                    _ => panic!("{name} is not {} in the schema", $expected),
                }
            }
        }
    )*};
}

from_value! {
    View<'a>: "a tensor", Value::Tensor(tensor) => tensor.view();
    f64: "a number", Value::Float(number) => *number;
    i64: "an integer", Value::Int(number) => *number;
    bool: "a flag", Value::Bool(flag) => *flag;
    &'a str: "a word", Value::Text(text) => text;
    &'a [Value]: "a list", Value::List(items) => items;
}

impl<'a> FromValue<'a> for usize {
    fn from_value(name: &'static str, value: &'a Value) -> Result<Self> {
        let number = i64::from_value(name, value)?;
        number.try_into().map_err(|_| Error::input(name, "0 or more", number))
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Option<T> {
    fn from_value(name: &'static str, value: &'a Value) -> Result<Self> {
        if matches!(value, Value::None) { Ok(None) } else { T::from_value(name, value).map(Some) }
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn from_value(name: &'static str, value: &'a Value) -> Result<Self> {
        memory::try_collect(<&[Value]>::from_value(name, value)?.iter().map(|item| T::from_value(name, item)))
    }
}
