"""Local input and output: table readers, type inference, archives and the output directory. No communication."""
