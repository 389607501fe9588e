float factor() {
    return 2.0;
}
