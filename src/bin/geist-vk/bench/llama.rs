//! A host's libllama, through the few functions whose signatures have held since ggml 0.9.4.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::Write as _;
use std::path::Path;
use std::ptr;

use libloading::Library;

use crate::binary::is_ours;
use crate::{Result, system};

type Pointer = *mut c_void;

/// Room for a structure of options or a batch, whose fields change between releases. Every ABI passes and returns one
/// this large in memory, and the host uses its part.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
struct Opaque([std::mem::MaybeUninit<u32>; 256]);

const LOG_ERROR: c_int = 4;
const DEVICE_CPU: c_int = 0;
const DEVICE_ACCELERATOR: c_int = 3;

/// Calls the function of this name in whichever of the host's libraries has it.
macro_rules! call {
    ($engine:expr, $name:ident($($argument:expr => $kind:ty),*) $(-> $result:ty)?) => {{
        let mut found = $engine.0.iter().filter_map(|library| library.get(stringify!($name).as_bytes()).ok());
        let function: libloading::Symbol<unsafe extern "C" fn($($kind),*) $(-> $result)?> =
            found.next().ok_or(concat!("the host has no ", stringify!($name)))?;
        function($($argument),*)
    }};
}

/// ggml's base and registry, and libllama. They stay loaded, since backends leave threads behind.
pub struct Engine(&'static [Library]);

pub struct Session<'a> {
    engine: &'a Engine,
    model: Pointer,
    context: Pointer,
    vocabulary: Pointer,
}

unsafe extern "C" fn log_errors(level: c_int, text: *const c_char, _: Pointer) {
    if level == LOG_ERROR {
        // SAFETY: the host passes a C string.
        _ = std::io::stderr().write_all(unsafe { CStr::from_ptr(text) }.to_bytes());
    }
}

fn c_path(path: &Path) -> Result<CString> {
    Ok(CString::new(path.as_os_str().as_encoded_bytes())?)
}

impl Engine {
    /// Loads the backends in `search`, and then `vulkan` unless the host has that already.
    pub fn load(libraries: [&Path; 3], search: Option<&Path>, vulkan: Option<&Path>) -> Result<Self> {
        let libraries = libraries.into_iter().map(system::load).collect::<std::result::Result<Vec<_>, _>>()?;
        let engine = Self(libraries.leak());
        // SAFETY: the signatures are those of llama.h, ggml-backend.h and ggml-vulkan.h, and the paths are C strings.
        unsafe {
            call!(engine, llama_log_set(log_errors => unsafe extern "C" fn(_, _, _), ptr::null_mut() => Pointer));
            if let Some(folder) = search.map(c_path).transpose()? {
                call!(engine, ggml_backend_load_all_from_path(folder.as_ptr() => *const c_char));
            }
            match vulkan {
                Some(path) if is_ours(path) => {
                    let path = c_path(&system::backend_path(path))?;
                    call!(engine, ggml_backend_load(path.as_ptr() => *const c_char) -> Pointer);
                }
                // A backend that was built to be linked has only this entry point. ggml registers each one once.
                Some(path) => {
                    let backend = Self(vec![system::load(path)?].leak());
                    call!(engine, ggml_backend_register(call!(backend, ggml_backend_vk_reg() -> Pointer) => Pointer));
                }
                None => {}
            }
            call!(engine, llama_backend_init());
        }
        Ok(engine)
    }

    /// The GPUs that the host lists, or else its CPU.
    pub fn devices(&self) -> Result<String> {
        let (mut gpus, mut cpus) = (Vec::new(), Vec::new());
        // SAFETY: as in ggml-backend.h. A device keeps its strings.
        unsafe {
            for index in 0..call!(self, ggml_backend_dev_count() -> usize) {
                let device = call!(self, ggml_backend_dev_get(index => usize) -> Pointer);
                let name = CStr::from_ptr(call!(self, ggml_backend_dev_name(device => Pointer) -> *const c_char));
                let text =
                    CStr::from_ptr(call!(self, ggml_backend_dev_description(device => Pointer) -> *const c_char));
                let line = format!("{}: {}", name.to_string_lossy(), text.to_string_lossy().trim());
                match call!(self, ggml_backend_dev_type(device => Pointer) -> c_int) {
                    DEVICE_CPU => cpus.push(line),
                    DEVICE_ACCELERATOR => {}
                    _ => gpus.push(line),
                }
            }
        }
        Ok(if gpus.is_empty() { cpus } else { gpus }.join(", "))
    }

    /// With the host's defaults, which put every layer on the GPU, and room for `tokens`.
    pub fn open(&self, file: &Path, tokens: usize) -> Result<Session<'_>> {
        let (path, threads) = (c_path(file)?, c_int::try_from(num_cpus::get_physical())?);
        // SAFETY: as in llama.h. The size of the context has always been the first of its options.
        unsafe {
            let options = call!(self, llama_model_default_params() -> Opaque);
            let model =
                call!(self, llama_model_load_from_file(path.as_ptr() => *const c_char, options => Opaque) -> Pointer);
            if model.is_null() {
                return Err(format!("the host cannot load {}", file.display()).into());
            }
            let mut options = call!(self, llama_context_default_params() -> Opaque);
            options.0[0].write(tokens.try_into()?);
            let context = call!(self, llama_init_from_model(model => Pointer, options => Opaque) -> Pointer);
            if context.is_null() {
                return Err("the host cannot make a context for the model".into());
            }
            call!(self, llama_set_n_threads(context => Pointer, threads => c_int, threads => c_int));
            let vocabulary = call!(self, llama_model_get_vocab(model => Pointer) -> Pointer);
            Ok(Session { engine: self, model, context, vocabulary })
        }
    }
}

impl Session<'_> {
    pub fn describe(&self) -> Result<String> {
        let mut text = [0_u8; 256];
        // SAFETY: the model is alive, and the function is told how much room there is.
        unsafe {
            call!(self.engine, llama_model_desc(self.model => Pointer, text.as_mut_ptr() => *mut u8, text.len() => usize) -> c_int);
        }
        Ok(CStr::from_bytes_until_nul(&text)?.to_string_lossy().into())
    }

    pub fn tokenize(&self, text: &str) -> Result<Vec<i32>> {
        // No token is shorter than a byte, and few are added at the ends.
        let mut tokens = vec![0; text.len() + 8];
        let (len, room) = (c_int::try_from(text.len())?, c_int::try_from(tokens.len())?);
        // SAFETY: the vocabulary is alive, and both lengths are right.
        let count = unsafe {
            call!(self.engine, llama_tokenize(
                self.vocabulary => Pointer, text.as_ptr() => *const u8, len => c_int,
                tokens.as_mut_ptr() => *mut i32, room => c_int, true => bool, false => bool
            ) -> c_int)
        };
        tokens.truncate(usize::try_from(count).ok().filter(|&count| count > 0).ok_or("the model cannot read text")?);
        Ok(tokens)
    }

    /// Forgets all tokens.
    pub fn clear(&mut self) -> Result<()> {
        // SAFETY: the context is alive.
        unsafe {
            let memory = call!(self.engine, llama_get_memory(self.context => Pointer) -> Pointer);
            call!(self.engine, llama_memory_clear(memory => Pointer, true => bool));
        }
        Ok(())
    }

    /// Waits for the logits that follow `tokens`.
    pub fn decode(&mut self, tokens: &[i32]) -> Result<&[f32]> {
        let (engine, count) = (self.engine, c_int::try_from(tokens.len())?);
        // SAFETY: the host only reads the tokens. It keeps a logit for each word of the vocabulary until the next call.
        unsafe {
            let batch = call!(engine, llama_batch_get_one(tokens.as_ptr() => *const i32, count => c_int) -> Opaque);
            let status = call!(engine, llama_decode(self.context => Pointer, batch => Opaque) -> c_int);
            if status != 0 {
                return Err(format!("llama_decode gave {status}").into());
            }
            let logits = call!(engine, llama_get_logits_ith(self.context => Pointer, -1 => c_int) -> *const f32);
            if logits.is_null() {
                return Err("the model does not generate text".into());
            }
            let words = call!(engine, llama_vocab_n_tokens(self.vocabulary => Pointer) -> c_int);
            Ok(std::slice::from_raw_parts(logits, words.try_into()?))
        }
    }

    /// Some backends crash at exit while they hold memory.
    pub fn close(self) -> Result<()> {
        // SAFETY: each is freed once, the context first.
        unsafe {
            call!(self.engine, llama_free(self.context => Pointer));
            call!(self.engine, llama_model_free(self.model => Pointer));
        }
        Ok(())
    }
}
