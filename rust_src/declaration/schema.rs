//! An operator's name, parameters and results, in torch's notation.

pub(crate) struct Schema {
    pub text: &'static str,
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    /// How many of the parameters are in `text`, and so come from torch.
    pub registered: usize,
    /// `Tensor`, `Tensor[]`, or a tuple of tensors.
    pub returns: &'static str,
}

pub(crate) struct Parameter {
    pub name: &'static str,
    /// That of each item, for a list.
    pub kind: Kind,
    pub is_list: bool,
    pub is_optional: bool,
    /// As Python spells it. Programs that were exported before the parameter existed rely on it.
    pub default: Option<&'static str>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Tensor,
    Float,
    Int,
    Bool,
    Text,
}

impl Schema {
    pub fn parse(text: &'static str) -> Self {
        let (name, rest) = text.split_once('(').expect("a schema starts with `name(`");
        let (parameters, returns) = rest.split_once(") -> ").expect("a schema ends with `) -> results`");
        let parameters: Vec<_> = parameters.split(", ").map(Parameter::parse).collect();
        Self { text, name, registered: parameters.len(), parameters, returns }
    }
}

impl Parameter {
    pub fn parse(text: &'static str) -> Self {
        let (text, default) = text.split_once('=').map_or((text, None), |(text, default)| (text, Some(default)));
        let (spelling, name) = text.split_once(' ').expect("a parameter has a type and a name");
        let kind = match spelling.trim_end_matches(|letter: char| !letter.is_alphabetic()) {
            "Tensor" => Kind::Tensor,
            "float" => Kind::Float,
            // A `SymInt` is a size that a compiler may trace. A kernel sees a plain integer.
            "int" | "SymInt" => Kind::Int,
            "bool" => Kind::Bool,
            "str" => Kind::Text,
            other => panic!("no front end can read a {other}"),
        };
        Self { name, kind, is_list: spelling.contains('['), is_optional: spelling.ends_with('?'), default }
    }
}
