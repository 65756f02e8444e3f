// Runs an AOTInductor package that calls boxwood's operators, with no Python.
//
// Usage: detect PACKAGE HEIGHT WIDTH < image > detections
// The image is 3 x HEIGHT x WIDTH float32s. Each line of the output is the numbers of one detection.

#include <ATen/ops/empty.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>

#include <cstdio>
#include <stdexcept>
#include <string>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: detect PACKAGE HEIGHT WIDTH < image");
  const at::Tensor image = at::empty({1, 3, std::stol(argv[2]), std::stol(argv[3])}, at::kFloat);
  if (std::fread(image.data_ptr(), image.nbytes(), 1, stdin) != 1) throw std::invalid_argument("too few pixels");

  // Nothing here names boxwood: linking the library has registered its operators.
  torch::inductor::AOTIModelPackageLoader model(argv[1]);
  const at::Tensor detections = model.run({image}).at(0);

  const auto rows = detections.accessor<float, 2>();
  for (int64_t row = 0; row < rows.size(0); ++row) {
    for (int64_t column = 0; column < rows.size(1); ++column) std::printf("%.9g ", rows[row][column]);
    std::puts("");
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
