/* The arithmetic of the reference: values in a wider type than the kernel's, each with a bound on a kernel's error.
 *
 * The printer counts the roundings behind each number. A correct kernel's value then differs from the number's by at
 * most roundings * FT_EPSILON * magnitude, in whatever order it evaluates sums and products. The magnitude of a finite
 * number is at least its absolute value. An infinite magnitude means that a kernel may give anything. With a finite
 * magnitude, an infinity or a NaN is what every correct kernel gives. */

/* The error of an underflow, in epsilons. Some devices flush subnormal numbers to zero. */
#define FT_UNDERFLOW ((double)FT_MIN_NORMAL / FT_EPSILON)
/* An error that is reached exactly, as that of a wrong branch is, is widened by this factor. */
#define FT_MARGIN 1.001

typedef struct {
    ft_wide value;
    double magnitude;
} ft_number;

typedef struct {
    ft_wide *values;
    double *magnitudes;
} ft_array;

#define FT_ARRAY_BYTES(length) (ft_padded(length, sizeof(ft_wide)) + ft_padded(length, sizeof(double)))
#define ft_acquire(bytes) malloc((size_t)(bytes))
#define ft_release(workspace) free(workspace)

FT_INLINE ft_array ft_take_array(char **unused, int64_t length) {
    ft_wide *values = ft_take(unused, length, sizeof *values);
    return (ft_array){values, ft_take(unused, length, sizeof(double))};
}

FT_INLINE ft_number ft_load(ft_array array, int64_t offset) {
    return (ft_number){array.values[offset], array.magnitudes[offset]};
}

FT_INLINE void ft_store(ft_array array, int64_t offset, ft_number number) {
    array.values[offset] = number.value;
    array.magnitudes[offset] = number.magnitude;
}

FT_INLINE double ft_error(ft_number number, int roundings) {
    return roundings * FT_EPSILON * number.magnitude;
}

FT_INLINE int ft_is_checked(ft_number number) {
    return number.magnitude < INFINITY;
}

FT_INLINE ft_number ft_unchecked(ft_wide value) {
    return (ft_number){value, INFINITY};
}

/* Returns a finite input or constant. */
FT_INLINE ft_number ft_exact(double value) {
    return (ft_number){value, fabs(value)};
}

FT_INLINE ft_number ft_non_finite(double value) {
    return (ft_number){value, 0};
}

/* Allows for the range of the kernel's type: an overflow is unchecked, and an underflow adds to the error. */
FT_INLINE ft_number ft_settle(ft_number number) {
    if (!(number.magnitude <= FT_MAX_FINITE)) {
        return ft_unchecked(number.value);
    }
    int is_exact_zero = number.magnitude == 0 && number.value == 0;
    return (ft_number){number.value, is_exact_zero ? 0 : number.magnitude + FT_UNDERFLOW};
}

/* Returns the number whose error is at most `error`. */
FT_INLINE ft_number ft_within(ft_wide value, double error, int roundings) {
    double least = isfinite(value) ? fabs((double)value) : 0;
    double needed = error == 0 ? 0 : FT_MARGIN * error / (roundings * FT_EPSILON);
    return ft_settle((ft_number){value, needed < least ? least : needed});
}

FT_INLINE ft_number ft_add(ft_number a, ft_number b) {
    return (ft_number){a.value + b.value, a.magnitude + b.magnitude};
}

/* Multiplies two finite numbers. The last term is the product of their errors. */
FT_INLINE ft_number ft_multiply(ft_number a, ft_number b, int roundings) {
    double a_size = fabs((double)a.value);
    double b_size = fabs((double)b.value);
    double a_excess = a.magnitude - a_size;
    double b_excess = b.magnitude - b_size;
    double first_order = a.magnitude * b_size + b_excess * a_size;
    return (ft_number){a.value * b.value, first_order + roundings * FT_EPSILON * fabs(a_excess * b_excess)};
}

/* Multiplies two factors of a summed product. A kernel may factor such sums in any way, so the magnitudes multiply. */
FT_INLINE ft_number ft_multiply_in_sum(ft_number a, ft_number b) {
    return (ft_number){a.value * b.value, a.magnitude * b.magnitude};
}

/* Marks a factor of a summed product as unchecked unless it is finite, since factoring may turn Inf into NaN. */
FT_INLINE ft_number ft_finite(ft_number number) {
    return (ft_number){number.value, isfinite(number.value) ? number.magnitude : INFINITY};
}

/* Multiplies any numbers. A kernel may take them in another order, in which a part may overflow or underflow. */
FT_INLINE ft_number ft_product(int count, const ft_number *factors, int roundings) {
    ft_number product = {1, 1};
    double largest_part = 1;
    double smallest_part = 1;
    int has_zero = 0;
    int has_nan = 0;
    int has_uncertain_sign = 0;
    for (int position = 0; position < count; position++) {
        ft_number factor = factors[position];
        product = ft_multiply(product, factor, roundings);
        has_nan |= isnan(factor.value);
        if (!ft_is_checked(factor) || (isfinite(factor.value) && factor.magnitude > 1)) {
            largest_part *= factor.magnitude;
        }
        if (factor.magnitude == 0 && factor.value == 0) {
            has_zero = 1;
        } else if (fabs(factor.value) <= ft_error(factor, roundings)) {
            has_uncertain_sign = 1;
        } else if (fabs(factor.value) < 1) {
            smallest_part *= fabs((double)factor.value);
        }
    }
    if (!(largest_part < FT_MAX_FINITE / 8)) {
        return ft_unchecked(product.value);
    }
    if (!isfinite(product.value)) {
        int is_certain = has_nan || (!has_uncertain_sign && smallest_part > FT_MIN_NORMAL);
        return (ft_number){product.value, is_certain ? 0 : INFINITY};
    }
    product.magnitude += has_zero ? 0 : FT_UNDERFLOW * largest_part;
    return product;
}

/* Divides 1 by a number. The sign of a zero may depend on the order of evaluation, unless `has_positive_zero`. */
FT_INLINE ft_number ft_reciprocal(ft_number a, int roundings, int has_positive_zero) {
    ft_wide value = 1 / a.value;
    if (!ft_is_checked(a)) {
        return ft_unchecked(value);
    }
    if (!isfinite(a.value)) {
        return (ft_number){value, 0};
    }
    if (a.magnitude == 0 && has_positive_zero) {
        return (ft_number){INFINITY, 0};
    }
    ft_wide distance_to_pole = fabs(a.value) - ft_error(a, roundings);
    if (!(distance_to_pole > 0)) {
        return ft_unchecked(value);
    }
    return ft_settle((ft_number){value, (double)(a.magnitude * fabs(value) / distance_to_pole)});
}

/* Returns how far apart two results are. It is infinite if only one is NaN. */
FT_INLINE double ft_distance(ft_wide a, ft_wide b) {
    if (a == b || (isnan(a) && isnan(b))) {
        return 0;
    }
    return isnan(a) || isnan(b) ? INFINITY : (double)fabs(a - b);
}

/* These are the three expressions that a function's row gives the reference. */
typedef ft_wide ft_value_rule(ft_wide a, ft_wide b);
typedef double ft_error_rule(ft_wide a, ft_wide b, ft_wide result);
typedef double ft_step_rule(ft_wide a, ft_wide b, double error_a, double error_b);

/* Applies a function. The effect of the arguments' errors is its largest change at the ends of their intervals. */
FT_INLINE ft_number ft_apply(ft_value_rule *value_of, ft_error_rule *error_of, ft_step_rule *step_of, ft_number a,
                             int a_roundings, ft_number b, int b_roundings, int roundings) {
    ft_wide result = value_of(a.value, b.value);
    if (!ft_is_checked(a) || !ft_is_checked(b)) {
        return ft_unchecked(result);
    }
    double error_a = ft_error(a, a_roundings);
    double error_b = ft_error(b, b_roundings);
    double error = step_of(a.value, b.value, error_a, error_b);
    if (error_a > 0 || error_b > 0) {
        for (int a_end = error_a > 0 ? -1 : 1; a_end <= 1; a_end += 2) {
            for (int b_end = error_b > 0 ? -1 : 1; b_end <= 1; b_end += 2) {
                double change = ft_distance(result, value_of(a.value + a_end * error_a, b.value + b_end * error_b));
                error = change > error ? change : error;
            }
        }
    }
    if (isfinite(a.value) && isfinite(b.value) && isfinite(result)) {
        error += error_of(a.value, b.value, result);
    }
    return ft_within(result, error, roundings);
}

#define ft_call(name, ...) ft_apply(ft_value_of_##name, ft_error_of_##name, ft_step_of_##name, __VA_ARGS__)

/* Returns `b` where `a` is not zero, and otherwise `c`. If `a` is zero to within its error, either is accepted. */
FT_INLINE ft_number ft_choose(ft_number a, int a_roundings, ft_number b, ft_number c, int roundings) {
    ft_number chosen = a.value != 0 ? b : c;
    if (!ft_is_checked(a)) {
        return ft_unchecked(chosen.value);
    }
    double error_a = ft_error(a, a_roundings);
    if (error_a > 0 && fabs(a.value) <= error_a) {
        double error = ft_distance(b.value, c.value) + ft_error(b, roundings) + ft_error(c, roundings);
        return ft_within(chosen.value, error, roundings);
    }
    return chosen;
}

/* Allows for the growth of the partial sums, which matters if the terms have one sign. The additions' errors are
 * usually independent. They all lean one way if terms repeat, or once terms approach the sum's last place. */
FT_INLINE ft_number ft_finish_sum(ft_number sum, double terms, int may_repeat, int roundings) {
    double growth = 2 * sqrt(terms) + terms * terms * FT_EPSILON;
    if (may_repeat || growth > terms / 2) {
        growth = terms / 2;
    }
    if (isfinite(sum.value)) {
        sum.magnitude += growth * fabs((double)sum.value) / roundings;
    }
    return ft_settle(sum);
}

/* A maximum has the sign 1, and a minimum -1. Until it is finished, its magnitude holds the most that any finite term
 * times that sign may be in a kernel. A term that loses by more than its error therefore has no effect. */
FT_INLINE ft_number ft_no_extremum(int sign) {
    return (ft_number){-sign * INFINITY, -INFINITY};
}

FT_INLINE ft_number ft_extremum(ft_number best, ft_number term, int sign, int roundings) {
    double reach = isfinite(term.value) ? sign * (double)term.value + ft_error(term, roundings) : -INFINITY;
    reach = ft_is_checked(term) ? reach : INFINITY;
    int wins = (sign > 0 ? term.value > best.value : term.value < best.value) || isnan(term.value);
    return (ft_number){wins ? term.value : best.value, reach > best.magnitude ? reach : best.magnitude};
}

FT_INLINE ft_number ft_finish_extremum(ft_number best, int sign, int roundings) {
    if (!ft_is_checked(best)) {
        return best;
    }
    return ft_within(best.value, isfinite(best.value) ? best.magnitude - sign * (double)best.value : 0, roundings);
}
