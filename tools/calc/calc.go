// Package calc gives a model a calculator.
//
// Sums, products, quotients and whole powers are exact, so 0.1 + 0.2 is 0.3 and
// nothing overflows. Only the functions that have no exact result use floating
// point. Package expr parses an expression; its evaluator, which wraps on
// overflow and can run loops, is not used.
package calc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/parser"

	"github.com/rein/rein"
)

// Toolset gives a session the tool calc.
type Toolset struct{}

const syntax = "+ - * / % ^, pi, e, and abs round floor ceil min max sqrt exp ln log10 log2 sin cos tan asin acos atan (radians)"

// Open implements [rein.Toolset].
func (Toolset) Open(context.Context, *rein.Scope) (*rein.Kit, error) {
	type args struct {
		Expression string `json:"expression" max:"2000" jsonschema:"such as round(1200 * 1.05^10, 2)"`
	}
	tool := rein.Func("calc", "Calculates an expression with "+syntax+".", func(_ context.Context, in args) (string, error) {
		return calculate(in.Expression)
	})
	tool.Effect, tool.Source = rein.ReadOnly, rein.SourceBuiltin
	return &rein.Kit{Tools: []*rein.Tool{tool}}, nil
}

// maxBits bounds a numerator or denominator, at about 10,000 digits.
const maxBits = 1 << 15

var (
	errRange  = errors.New("a result is undefined, or too large or small to calculate")
	errSyntax = errors.New("use only numbers (no thousands separators) with " + syntax)
)

func calculate(expression string) (string, error) {
	// The parser would take the rest for a comment.
	if strings.Contains(expression, "//") || strings.Contains(expression, "/*") {
		return "", errors.New("// and /* are not operators: write floor(a / b)")
	}
	expression = strings.NewReplacer("×", "*", "÷", "/", "−", "-").Replace(expression)
	tree, err := parser.Parse(expression)
	if err != nil {
		return "", fmt.Errorf("%w\n%w", err, errSyntax)
	}
	c := calculation{source: []rune(expression)}
	x, err := c.eval(tree.Node)
	if err != nil {
		return "", err
	}
	if digits, finite := x.FloatPrec(); finite && !c.inexact && digits <= 30 {
		return x.FloatString(digits), nil
	}
	return new(big.Float).SetRat(x).Text('g', 14), nil
}

type calculation struct {
	source  []rune
	inexact bool
}

func decimal(text string) (*big.Rat, error) {
	if x, ok := new(big.Rat).SetString(text); ok && max(x.Num().BitLen(), x.Denom().BitLen()) <= maxBits {
		return x, nil
	}
	return nil, errRange
}

func (c *calculation) approximate(f float64) (*big.Rat, error) {
	c.inexact = true
	if whole := math.Round(f); math.Abs(f-whole) < 5e-16*math.Abs(f) {
		f = whole // or floor(log10(1000)) would be 2
	}
	return decimal(strconv.FormatFloat(f, 'g', -1, 64))
}

func float(x *big.Rat) float64 {
	f, _ := x.Float64()
	return f
}

func (c *calculation) eval(node ast.Node) (*big.Rat, error) {
	var name string
	var operands []ast.Node
	switch n := node.(type) {
	case *ast.IntegerNode:
		return big.NewRat(int64(n.Value), 1), nil
	case *ast.FloatNode: // as written, since the parser has rounded its value
		return decimal(strings.ReplaceAll(string(c.source[n.Location().From:n.Location().To]), "_", ""))
	case *ast.IdentifierNode:
		name = n.Value
	case *ast.UnaryNode:
		name, operands = n.Operator, []ast.Node{&ast.IntegerNode{}, n.Node}
	case *ast.BinaryNode:
		name, operands = n.Operator, []ast.Node{n.Left, n.Right}
	case *ast.BuiltinNode:
		name, operands = n.Name, n.Arguments
	case *ast.CallNode:
		name, operands = n.Callee.String(), n.Arguments
	default:
		return nil, errSyntax
	}
	args := make([]*big.Rat, len(operands))
	for i, operand := range operands {
		var err error
		if args[i], err = c.eval(operand); err != nil {
			return nil, err
		}
	}
	x, err := c.apply(strings.ToLower(name), args)
	if err == nil && max(x.Num().BitLen(), x.Denom().BitLen()) > maxBits {
		return c.rounded(x)
	}
	return x, err
}

func (c *calculation) rounded(x *big.Rat) (*big.Rat, error) {
	if float(x) == 0 {
		return nil, errRange
	}
	return c.approximate(float(x))
}

func floor(x *big.Rat) *big.Rat { return new(big.Rat).SetInt(new(big.Int).Div(x.Num(), x.Denom())) }

func (c *calculation) apply(name string, args []*big.Rat) (*big.Rat, error) {
	z := new(big.Rat)
	if f := map[string]func(float64) float64{
		"sqrt": math.Sqrt, "exp": math.Exp, "ln": math.Log, "log10": math.Log10, "log2": math.Log2,
		"sin": math.Sin, "cos": math.Cos, "tan": math.Tan, "asin": math.Asin, "acos": math.Acos, "atan": math.Atan,
	}[name]; f != nil && len(args) == 1 {
		return c.approximate(f(float(args[0])))
	}
	if (name == "min" || name == "max") && len(args) > 0 {
		z = args[0]
		for _, x := range args {
			if (x.Cmp(z) < 0) == (name == "min") {
				z = x
			}
		}
		return z, nil
	}
	switch fmt.Sprint(name, " ", len(args)) {
	case "pi 0":
		return c.approximate(math.Pi)
	case "e 0":
		return c.approximate(math.E)
	case "abs 1":
		return z.Abs(args[0]), nil
	case "floor 1":
		return floor(args[0]), nil
	case "ceil 1":
		return z.Neg(floor(z.Neg(args[0]))), nil
	case "round 1", "round 2":
		places := append(args, new(big.Rat))[1]
		if !places.IsInt() || places.Sign() < 0 || float(places) > 30 {
			return nil, errors.New("round takes 0 to 30 decimal places")
		}
		z.SetString(args[0].FloatString(int(float(places)))) // halves go away from zero
		return z, nil
	case "+ 2":
		return z.Add(args[0], args[1]), nil
	case "- 2":
		return z.Sub(args[0], args[1]), nil
	case "* 2":
		return z.Mul(args[0], args[1]), nil
	case "/ 2", "% 2":
		if args[1].Sign() == 0 {
			return nil, errors.New("division by zero")
		} else if z.Quo(args[0], args[1]); name == "%" {
			z.Sub(args[0], z.Mul(floor(z), args[1]))
		}
		return z, nil
	case "^ 2", "** 2", "pow 2":
		return c.power(args[0], args[1])
	}
	return nil, fmt.Errorf("%.40q with %d arguments is not known: %w", name, len(args), errSyntax)
}

func (c *calculation) power(base, exponent *big.Rat) (*big.Rat, error) {
	bits := float64(max(base.Num().BitLen(), base.Denom().BitLen()))
	if !exponent.IsInt() || bits*math.Abs(float(exponent)) > 2*maxBits || base.Sign() == 0 {
		f := math.Pow(float(base), float(exponent))
		if rate := float(new(big.Rat).Sub(base, big.NewRat(1, 1))); math.Abs(rate) < 0.5 {
			f = math.Exp(float(exponent) * math.Log1p(rate)) // rounding the base would compound
		}
		if f != 0 || base.Sign() == 0 {
			return c.approximate(f)
		}
		return nil, errRange
	}
	n := new(big.Int).Abs(exponent.Num())
	z := new(big.Rat).SetFrac(new(big.Int).Exp(base.Num(), n, nil), new(big.Int).Exp(base.Denom(), n, nil))
	if exponent.Sign() < 0 {
		z.Inv(z)
	}
	return z, nil
}
