"""A family joins the counts with a file here that defines `JOBS`, and a `.cu` file with its plain kernels."""
