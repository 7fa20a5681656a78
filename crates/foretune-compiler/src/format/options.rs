//! The packers' options, which are declared once, in Rust.
//!
//! [`c_options!`] derives three things from a struct: its definition in C, the `int64_t` values that a worker passes,
//! and its initialiser in an export. Every field is made of `int64_t`, so the C struct can lie over those values.

/// A type that a field of the options can have.
pub(super) trait Field {
    /// The declaration of a field of this type in C.
    fn declaration(name: &str) -> String {
        format!("int64_t {name}")
    }

    fn values(&self) -> Vec<i64>;

    /// Its initialiser, which is valid as C and as C++. Any lines after the first have this indentation.
    fn initialiser(&self, _indent: &str) -> String {
        self.values()[0].to_string()
    }
}

/// A struct that [`c_options!`] declared.
pub(super) trait Options: Field {
    const C_NAME: &str;

    /// The `typedef` in C, with the struct's and the fields' comments.
    fn definition() -> String;
}

impl Field for usize {
    fn values(&self) -> Vec<i64> {
        vec![*self as i64]
    }
}

impl Field for bool {
    fn values(&self) -> Vec<i64> {
        vec![i64::from(*self)]
    }
}

impl<const LENGTH: usize> Field for [usize; LENGTH] {
    fn declaration(name: &str) -> String {
        format!("int64_t {name}[{LENGTH}]")
    }

    fn values(&self) -> Vec<i64> {
        self.iter().flat_map(Field::values).collect()
    }

    fn initialiser(&self, _: &str) -> String {
        format!("{{{}}}", self.map(|element| element.to_string()).join(", "))
    }
}

/// Lines of code, each with a comment. The comments are aligned, unless some code has several lines.
pub(super) fn commented_lines(indent: &str, lines: &[(String, &str)]) -> String {
    let single_lines = lines.iter().map(|(code, _)| code).filter(|code| !code.contains('\n'));
    let width = single_lines.map(String::len).max().unwrap_or(0);
    lines.iter().map(|(code, comment)| format!("{indent}    {code:<width$} /* {} */\n", comment.trim())).collect()
}

/// Declares a struct of options, and its name in C. The struct and each field take one line of documentation.
macro_rules! c_options {
    (
        #[doc = $about:literal]
        $(#[derive($derived:ident)])?
        $visibility:vis struct $name:ident as $c_name:ident {
            $(#[doc = $field_about:literal] $field:ident: $field_type:ty,)+
        }
    ) => {
        #[doc = $about]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, $($derived)?)]
        $visibility struct $name {
            $(#[doc = $field_about] $field: $field_type,)+
        }

        const _: () = {
            use $crate::format::options::{Field, Options, commented_lines};

            impl Field for $name {
                fn declaration(name: &str) -> String {
                    format!("{} {name}", Self::C_NAME)
                }

                fn values(&self) -> Vec<i64> {
                    [$(self.$field.values()),+].concat()
                }

                fn initialiser(&self, indent: &str) -> String {
                    let inner = format!("{indent}    ");
                    let fields = [$((self.$field.initialiser(&inner) + ",", stringify!($field))),+];
                    format!("{{\n{}{indent}}}", commented_lines(indent, &fields))
                }
            }

            impl Options for $name {
                const C_NAME: &str = stringify!($c_name);

                fn definition() -> String {
                    let fields = [$((<$field_type>::declaration(stringify!($field)) + ";", $field_about)),+];
                    let fields = commented_lines("", &fields);
                    format!("/*{} */\ntypedef struct {{\n{fields}}} {};\n", $about, Self::C_NAME)
                }
            }
        };
    };
}
