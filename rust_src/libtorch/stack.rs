//! Takes arguments from torch's stack, where each value is one word.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::rc::Rc;

use super::owner::{Device, Owner};
use super::shim::{Handle, check, returned, shim};
use super::tensor::Tensor;
use crate::declaration::arguments::Value;
use crate::declaration::schema::{Kind, Parameter};
use crate::{Error, Result, memory};

#[link(name = "stdc++")]
unsafe extern "C" {
    /// C++'s `operator delete`. torch 2.10 has no function of its own that frees an optional value.
    #[link_name = "_ZdlPv"]
    fn operator_delete(pointer: *mut c_void);
}

pub(super) struct Reader {
    /// That of the first tensor, once it has been read.
    pub device: Option<Device>,
    /// Without one, a call whose first tensor is on a GPU gets copies on the CPU.
    pub has_cuda_kernel: bool,
}

impl Reader {
    /// Takes over whatever `word` owns, also if it fails.
    ///
    /// # Safety
    /// `word` must be what torch passes for `parameter`, and must not be used again.
    pub unsafe fn take(&mut self, parameter: &Parameter, mut word: u64) -> Result<Value> {
        if parameter.is_optional {
            let boxed = word as *mut u64;
            if boxed.is_null() {
                return Ok(Value::None);
            }
            // SAFETY: torch made it with `new`, and it holds the word of the value.
            unsafe {
                word = boxed.read();
                operator_delete(boxed.cast());
            }
        }
        if !parameter.is_list {
            // SAFETY: the caller's promise.
            return unsafe { self.take_item(parameter, word) };
        }
        let (shim, list) = (shim(), word as Handle);
        // SAFETY: the word owns a list of the words of its items, which deleting the list leaves alone.
        unsafe {
            let len = returned(|out| (shim.torch_list_size)(list, out))?;
            let take = |index| self.take_item(parameter, returned(|out| (shim.torch_list_get_item)(list, index, out))?);
            // All are taken before an error returns, so that none leaks.
            let items = memory::collect((0..len).map(take));
            check((shim.torch_delete_list)(list))?;
            memory::try_collect(items?.into_iter()).map(Value::List)
        }
    }

    /// # Safety
    /// As for [`Self::take`], with a word of the parameter's kind.
    unsafe fn take_item(&mut self, parameter: &Parameter, word: u64) -> Result<Value> {
        Ok(match parameter.kind {
            // SAFETY: the word owns a tensor.
            Kind::Tensor => self.tensor(parameter, unsafe { Owner::new(word as Handle) })?,
            Kind::Float => Value::Float(f64::from_bits(word)),
            Kind::Int => Value::Int(word as i64),
            Kind::Bool => Value::Bool(word as u8 != 0),
            // SAFETY: the word owns a string, whose bytes are copied before it is deleted.
            Kind::Text => unsafe {
                let (shim, string) = (shim(), word as Handle);
                let start = returned(|out| (shim.torch_string_c_str)(string, out))?;
                let len = returned(|out| (shim.torch_string_length)(string, out))?;
                let text = String::from_utf8_lossy(std::slice::from_raw_parts(start.cast(), len)).into_owned();
                check((shim.torch_delete_string)(string))?;
                Value::Text(text)
            },
        })
    }

    fn tensor(&mut self, parameter: &Parameter, owner: Owner) -> Result<Value> {
        // C++ callers often leave out a tensor by passing an undefined one.
        match owner.is_defined()? {
            false if parameter.is_optional => return Ok(Value::None),
            false => return Err(Error::input(parameter.name, "a tensor", "an undefined one")),
            true => {}
        }
        let tensor = Tensor::new(parameter.name, owner)?;
        let is_on_gpu = *self.device.get_or_insert(tensor.device) != Device::Cpu;
        Ok(Value::Tensor(Rc::new(if is_on_gpu && !self.has_cuda_kernel { tensor.to(Device::Cpu)? } else { tensor })))
    }
}
