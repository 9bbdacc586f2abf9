"""Every solution of the queens problem, by exact search."""

import streamopt as so

if __name__ == "__main__":
    solutions = list(so.problems.queens_solutions(6))
    print(so.problems.board(solutions[0]))
    print(f"{len(solutions)} solutions for n=6, {so.problems.count_queens(10)} for n=10")
