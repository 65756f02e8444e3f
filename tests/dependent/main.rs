//! Runs NMS on a GPU, and prints the result and what a convolution has to say about cuBLAS.

use boxwood::cuda::{Gpu, cudarc::driver::CudaContext};
use boxwood::{DeformConv2dInputs, NmsOptions, deform_conv2d, nms};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let stream = CudaContext::new(0)?.default_stream();
    let (numbers, mut output) = (stream.clone_htod(&[0.0f32, 0.0, 1.0, 1.0])?, stream.alloc_zeros::<f32>(1)?);
    let gpu = Gpu::new(stream);
    let numbers = gpu.read(&numbers);
    let (row, pixel) = (numbers.view(&[1, 4])?, numbers.view(&[1, 4, 1, 1])?);
    println!("{:?}", nms(row, row.index_axis(1, 0)?, &NmsOptions::new(0.5))?);

    let inputs =
        DeformConv2dInputs { input: pixel, offset: pixel.slice_axis(1, ..2)?, weight: pixel, bias: None, mask: None };
    println!("{:?}", deform_conv2d(inputs, &Default::default(), gpu.write(&mut output).view(&[1, 1, 1, 1])?));
    Ok(())
}
