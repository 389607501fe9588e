float factor() {
    return 2.0;
}

float offset() {
    return 0.5;
}
