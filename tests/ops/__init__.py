"""What is particular to each family of operators, and the modules and the fuzzer, which span the families."""
