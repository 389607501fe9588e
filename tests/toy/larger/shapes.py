print("ADD(n=8)")
