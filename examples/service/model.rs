//! A YOLO that Ultralytics has exported to ONNX, in the runtime `rten`.

use std::error::Error;

use boxwood::{Tensor, YoloOptions, YoloTask};
use rten::{Dimension, Value, ValueView};

pub type Fault = Box<dyn Error + Send + Sync>;
/// The shape and the elements of one of a network's outputs.
pub type Output = (Vec<usize>, Vec<f32>);
pub type Network = Box<dyn Fn(&Tensor<f32>) -> Result<Vec<Output>, Fault> + Send + Sync>;

pub struct Model {
    pub network: Network,
    pub input_size: [usize; 2],
    pub task: YoloTask,
    pub options: YoloOptions,
}

impl Model {
    pub fn load(path: &str) -> Result<Self, Fault> {
        let model = rten::Model::load_file(path)?;
        // Ultralytics notes these in the file, as `[640, 640]`.
        let pair = |name| model.metadata().get(name).and_then(|text| serde_json::from_str::<[usize; 2]>(text).ok());
        if model.metadata().get("args").is_some_and(|settings| settings.contains("'nms': True")) {
            return Err("export the model without nms=True, as rten panics in that NMS when it finds nothing".into());
        }
        let input_size = match model.input_shape(0).as_deref() {
            Some(&[Dimension::Fixed(2..), ..]) => return Err("export the model for a batch of one".into()),
            Some(&[_, _, Dimension::Fixed(height), Dimension::Fixed(width)]) => [height, width],
            _ => pair("imgsz").ok_or("the model does not tell the size of its input")?,
        };
        let usual_task = if model.output_ids().len() == 2 { "segment" } else { "detect" };
        let task = model.metadata().get("task").unwrap_or(usual_task).parse()?;
        let options = pair("kpt_shape").into_iter().fold(YoloOptions::default(), YoloOptions::keypoint_shape);
        let network = move |input: &Tensor<f32>| {
            let input = ValueView::from_shape(input.shape(), input.as_slice())?;
            let id = *model.input_ids().first().ok_or("the model has no input")?;
            model.run(vec![(id, input.into())], model.output_ids(), None)?.into_iter().map(output).collect()
        };
        Ok(Self { network: Box::new(network), input_size, task, options })
    }
}

/// It is a head, or else prototypes.
fn output(value: Value) -> Result<Output, Fault> {
    let head = value.clone().into_shape_vec::<f32, 3>().map(|(shape, elements)| (shape.to_vec(), elements));
    Ok(head.or_else(|_| value.into_shape_vec::<f32, 4>().map(|(shape, elements)| (shape.to_vec(), elements)))?)
}
