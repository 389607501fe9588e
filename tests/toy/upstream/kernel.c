int speed(void) {
    return 100;
}

int add(int a, int b) {
    return a + b;
}
