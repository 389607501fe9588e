void ggml_backend_synchronize() {
}
