"""What surrounds the operators: threads, processes, DLPack, the package, its self-check and its manual."""
