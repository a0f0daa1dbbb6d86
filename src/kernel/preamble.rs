//! The GLSL that turns a kernel's definitions and arguments into a whole shader.

use std::fmt::{Result, Write};

use super::{Argument, Kernel, Name, Value, sources};
use crate::op::Op;
use crate::quant::{RUN, Type};

impl Argument {
    fn words(self) -> usize {
        match self {
            Self::Uint | Self::Int | Self::Float => 1,
            Self::Address => 2,
            Self::Uvec4 => 4,
            Self::Tensor(_) => 10,
        }
    }

    /// `words` are GLSL expressions.
    fn declare(self, name: &str, words: &[String], text: &mut String) -> Result {
        let list = |range: std::ops::Range<usize>| words[range].join(", ");
        match self {
            Self::Uint => writeln!(text, "uint {name} = {};", words[0]),
            Self::Int => writeln!(text, "int {name} = int({});", words[0]),
            Self::Float => writeln!(text, "float {name} = uintBitsToFloat({});", words[0]),
            Self::Uvec4 => writeln!(text, "uvec4 {name} = uvec4({});", list(0..4)),
            Self::Address => writeln!(text, "Addr {name} = address({});", list(0..2)),
            Self::Tensor(ty) => {
                let (data, ne, nb, ty) = (list(0..2), list(2..6), list(6..10), ty.shader_name());
                writeln!(text, "Tensor {name} = Tensor(address({data}), uvec4({ne}), uvec4({nb}), {ty});")
            }
        }
    }
}

impl Kernel {
    /// The top-level source. Everything else arrives through `#include`.
    pub fn source(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = self.write_source(&mut text);
        text
    }

    /// The shader and its weight types, for the profile and for messages.
    pub fn label(&self) -> String {
        let name = self.shader.rsplit('/').next().unwrap_or(self.shader);
        self.decoders.first().map_or_else(|| name.to_owned(), |(_, ty, _)| format!("{name}.{ty}"))
    }

    fn write_source(&self, text: &mut String) -> Result {
        writeln!(text, "#version 460\n#extension GL_GOOGLE_include_directive : require")?;
        // GLSL cannot say these, so the compiler's caller sees to them. They are here to tell cached kernels apart.
        writeln!(text, "// {:?} {}", self.float_modes, self.has_constant_matrix_indexes)?;
        let words: usize = self.arguments.iter().map(|(_, _, kind, fixed)| kind.words() - fixed).sum();
        let fixed = [
            ("WORKGROUP", self.workgroup.into()),
            ("SUBGROUP", self.subgroup.unwrap_or(0).into()),
            ("TUNED", self.family.is_some().into()),
            ("INDIRECT_ARGUMENTS", self.is_indirect.into()),
            ("ARGUMENT_WORDS", (words.max(1) as u64).into()),
        ];
        for (name, value) in fixed.into_iter().chain(self.defines.iter().map(|&(Name(name), value)| (name, value))) {
            match value {
                Value::Number(number) => writeln!(text, "#define {name} {number}")?,
                Value::Text(word) => writeln!(text, "#define {name} {word}")?,
            }
        }
        for &ty in Type::ALL {
            writeln!(text, "#define {} {}", ty.shader_name(), ty as u32)?;
        }
        for &op in Op::ALL {
            writeln!(text, "#define OP_{op} {}", op as u32)?;
        }
        // The block's name reaches the SPIR-V, where it tells debuggers and the tests which kernel this is.
        writeln!(text, "#define Push {}_kernel", self.shader.replace('/', "_"))?;
        writeln!(text, "#include \"base/prelude.glsl\"")?;

        let (mut at, mut fixed_words) = (0, self.fixed_words.iter());
        for (Name(name), number, kind, fixed) in &self.arguments {
            let name = number.map_or_else(|| (*name).to_owned(), |number| format!("{name}{number}"));
            let passed = at..at + kind.words() - fixed;
            at = passed.end;
            let words = passed
                .map(|word| format!("ARGUMENT({word})"))
                .chain(fixed_words.by_ref().take(*fixed).map(|word| format!("{word}u")));
            kind.declare(&name, &words.collect::<Vec<_>>(), text)?;
        }
        self.programs.iter().try_for_each(|program| write!(text, "{program}"))?;
        for (prefix, ty, alignment) in &self.decoders {
            writeln!(text, "#define Q(name) {prefix}_##name")?;
            writeln!(text, "#define Q_TYPE {}\n#define Q_ALIGN {alignment}", ty.shader_name())?;
            let has_long_units = self.defines.iter().any(|(name, _)| name.0 == "LONG_UNITS");
            let unit_len = if has_long_units { ty.decoder().long_unit_len } else { ty.decoder().unit_len };
            writeln!(text, "const uint Q(RUNS) = {};", unit_len / RUN)?;
            writeln!(text, "#include \"quant/interface.glsl\"\n#include \"{}\"", sources::decoder_file(*ty))?;
            writeln!(text, "#include \"quant/derived.glsl\"\n#undef Q\n#undef Q_TYPE\n#undef Q_ALIGN")?;
        }
        writeln!(text, "#include \"{}.comp\"", self.shader)
    }
}
