void ggml_backend_graph_compute_async() {
}

void ggml_backend_synchronize() {
}
