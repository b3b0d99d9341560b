/* Solves -laplace(u) = f on the unit square, with u = 0 on its edges, by conjugate gradients. Each
 * rank holds a block of the grid's rows, and f is chosen so that the exact solution is known. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { POINTS = 255, WIDTH = POINTS + 2, MAX_ITERATIONS = 10 * POINTS };
static const double spacing = 1.0 / (POINTS + 1);

/* A field has rows 1 to `rows` of its own, with a copy of a neighbour's row on each side. */
typedef double row[WIDTH];

struct subdomain {
    int first, rows;
    int above, below; /* ranks */
};

static double evaluate_solution(double x, double y)
{
    return x * (1 - x) * y * (1 - y) * exp(x + y);
}

static double evaluate_source(double x, double y)
{
    return (x * (x + 3) * y * (1 - y) + y * (y + 3) * x * (1 - x)) * exp(x + y);
}

static row *allocate_field(struct subdomain subdomain)
{
    row *field = calloc(subdomain.rows + 2, sizeof(row));
    if (!field)
        MPI_Abort(MPI_COMM_WORLD, 1);
    return field;
}

static double dot_product(struct subdomain subdomain, row *a, row *b)
{
    double sum = 0;
    for (int i = 1; i <= subdomain.rows; i++)
        for (int j = 1; j <= POINTS; j++)
            sum += a[i][j] * b[i][j];
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum;
}

static void apply_laplacian(struct subdomain subdomain, row *in, row *out)
{
    MPI_Sendrecv(in[1], WIDTH, MPI_DOUBLE, subdomain.above, 0, in[subdomain.rows + 1], WIDTH,
                 MPI_DOUBLE, subdomain.below, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(in[subdomain.rows], WIDTH, MPI_DOUBLE, subdomain.below, 0, in[0], WIDTH,
                 MPI_DOUBLE, subdomain.above, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 1; i <= subdomain.rows; i++)
        for (int j = 1; j <= POINTS; j++)
            out[i][j] = 4 * in[i][j] - in[i - 1][j] - in[i + 1][j] - in[i][j - 1] - in[i][j + 1];
}

/* y = a x + b y */
static void axpby(struct subdomain subdomain, double a, row *x, double b, row *y)
{
    for (int i = 1; i <= subdomain.rows; i++)
        for (int j = 1; j <= POINTS; j++)
            y[i][j] = a * x[i][j] + b * y[i][j];
}

/* Returns the number of iterations. */
static int solve(struct subdomain subdomain, row *solution)
{
    row *residual = allocate_field(subdomain), *direction = allocate_field(subdomain),
        *product = allocate_field(subdomain);
    for (int i = 1; i <= subdomain.rows; i++)
        for (int j = 1; j <= POINTS; j++)
            direction[i][j] = residual[i][j] =
                spacing * spacing * evaluate_source((subdomain.first + i) * spacing, j * spacing);

    double norm = dot_product(subdomain, residual, residual), goal = 1e-20 * norm;
    int iterations = 0;
    for (; norm > goal && iterations < MAX_ITERATIONS; iterations++) {
        apply_laplacian(subdomain, direction, product);
        double step = norm / dot_product(subdomain, direction, product), previous = norm;
        axpby(subdomain, step, direction, 1, solution);
        axpby(subdomain, -step, product, 1, residual);
        norm = dot_product(subdomain, residual, residual);
        axpby(subdomain, 1, residual, norm / previous, direction);
    }
    free(residual);
    free(direction);
    free(product);
    return iterations;
}

static double compute_max_error(struct subdomain subdomain, row *solution)
{
    double error = 0;
    for (int i = 1; i <= subdomain.rows; i++)
        for (int j = 1; j <= POINTS; j++)
            error =
                fmax(error, fabs(solution[i][j] -
                                 evaluate_solution((subdomain.first + i) * spacing, j * spacing)));
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return error;
}

int main(int argc, char **argv)
{
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size > POINTS) {
        fprintf(stderr, "poisson: the grid has only %d rows to share\n", POINTS);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    int first = POINTS * rank / size;
    struct subdomain subdomain = {first, POINTS * (rank + 1) / size - first,
                                  rank > 0 ? rank - 1 : MPI_PROC_NULL,
                                  rank < size - 1 ? rank + 1 : MPI_PROC_NULL};
    row *solution = allocate_field(subdomain);
    double start = MPI_Wtime();
    int iterations = solve(subdomain, solution);
    double seconds = MPI_Wtime() - start, error = compute_max_error(subdomain, solution);
    if (rank == 0)
        printf("Poisson's equation on a %d x %d grid, %d ranks\n"
               "%d iterations in %.3f s; largest error against the exact solution: %.2e\n",
               POINTS, POINTS, size, iterations, seconds, error);

    free(solution);
    MPI_Finalize();
    return error > spacing * spacing; /* the method is of second order */
}
