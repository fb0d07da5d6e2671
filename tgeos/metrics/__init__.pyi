from .health import gemm_deaths as gemm_deaths
from .scores import mae as mae
from .scores import mbe as mbe
from .scores import pearson_r as pearson_r
from .scores import r2 as r2
from .scores import response_error as response_error
from .scores import rmse as rmse
from .scores import smape as smape
