"""PyTorch's other paths to things that lightgrad has."""

from lightgrad.compat._table import MIRRORS, Late, offer


def mirror(original: str, parent: str, children: str) -> None:
    for child in children.split():
        MIRRORS[f"{parent}.{child}"] = original
        offer(f"{parent}.{child}")


def borrow(path: str, source: str, names: str) -> None:
    offer(path, **{name: Late(f"{source}.{name}".lstrip(".")) for name in names.split()})


mirror("nn", "nn", "modules parameter")
mirror(
    "nn",
    "nn.modules",
    """activation adaptive batchnorm channelshuffle container conv distance dropout flatten fold instancenorm
    lazy linear loss module normalization padding pixelshuffle pooling rnn sparse transformer upsampling""",
)
mirror(
    "optim", "optim", "adadelta adagrad adam adamax adamw asgd lbfgs nadam optimizer radam rmsprop rprop sgd"
)
mirror("utils.data", "utils.data", "_utils dataloader dataset distributed sampler")
mirror("utils.data", "utils.data._utils", "collate worker")
mirror("distributed", "distributed", "distributed_c10d")
mirror("nn.parallel", "nn.parallel", "distributed")
mirror(
    "distributions",
    "distributions",
    """bernoulli beta binomial categorical cauchy chi2 dirichlet distribution exp_family exponential
    fishersnedecor gamma geometric gumbel half_cauchy half_normal independent inverse_gamma kumaraswamy
    laplace lkj_cholesky log_normal logistic_normal lowrank_multivariate_normal mixture_same_family
    multinomial multivariate_normal negative_binomial normal one_hot_categorical pareto poisson
    relaxed_bernoulli relaxed_categorical studentT transformed_distribution uniform von_mises weibull
    wishart""",
)
borrow("distributions.relaxed_bernoulli", "distributions._discrete", "LogitRelaxedBernoulli")
borrow("distributions.relaxed_categorical", "distributions._discrete", "ExpRelaxedCategorical")
